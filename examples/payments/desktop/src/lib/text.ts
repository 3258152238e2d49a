/** Direction controls, which can reverse a name or reach out of its element, and other control characters. */
const CONTROLS = /[\u202a-\u202e\u2066-\u2069]|[^\P{Cc}\n\t]/gu;

/** Spells out the characters that would act on the text around them. */
export function inert(text: string): string {
  return text.replace(CONTROLS, (char) => `[U+${char.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}]`);
}

export function initial(name: string): string {
  return /[\p{L}\p{N}]/u.exec(name)?.[0].toUpperCase() ?? "?";
}

/** In code points, as the services count. */
export function lengthOf(text: string): number {
  return Array.from(text).length;
}

const WHEN = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

export function formatTime(time: string): string {
  return WHEN.format(new Date(time));
}
