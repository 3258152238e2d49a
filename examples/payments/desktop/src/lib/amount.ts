// Amounts are whole cents. No fraction is ever held in a number.

const MAX_CENTS = 100_000_000;
const CURRENCY = /^(?:€|eur)\s*|\s*(?:€|eur)$/i;
const GROUPED = /^[1-9]\d{0,2}([.,\s'’])\d{3}(?:\1\d{3})*$/;

export type Parsed = { cents: number; error?: undefined } | { error: string };

/** Reads an amount with either decimal mark, and refuses one that could be read in two ways. */
export function parseAmount(typed: string): Parsed {
  if (typed.length > 40) return { error: "That is too long for an amount." };
  const text = typed.trim().replace(CURRENCY, "");
  if (text === "") return { error: "Enter an amount." };
  if (/^[-−]/.test(text)) return { error: "The amount must be more than zero." };
  if (/^[1-9]\d{0,2}[.,]\d{3}$/.test(text)) {
    const thousands = text.replace(/[.,]/, "");
    return { error: `${text} can be read in two ways. Write ${thousands} for thousands, or use two decimals at most.` };
  }

  const [, whole = text, mark, fraction = ""] = (GROUPED.test(text) ? null : /^(.*)([.,])(\d+)$/.exec(text)) ?? [];
  if (!/^\d*$/.test(whole) && (!GROUPED.test(whole) || (mark && whole.includes(mark)))) {
    return { error: "Write the amount in digits, such as 12.50 or 12,50." };
  }
  if (fraction.length > 2) return { error: "Use two decimals at most." };

  const cents = BigInt(whole.replace(/\D/g, "") + fraction.padEnd(2, "0"));
  if (cents === 0n) return { error: "The amount must be more than zero." };
  if (cents > MAX_CENTS) return { error: `The most at one time is ${formatAmount(MAX_CENTS)}.` };
  return { cents: Number(cents) };
}

export function formatAmount(cents: number, plus = ""): string {
  const size = BigInt(Math.abs(cents));
  return `${cents < 0 ? "−" : plus}€${(size / 100n).toLocaleString("en")}.${String(size % 100n).padStart(2, "0")}`;
}
