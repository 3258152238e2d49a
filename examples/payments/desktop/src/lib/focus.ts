/** An attachment that focuses its element when it appears, so that keyboards and screen readers follow the view. */
export function takeFocus(element: HTMLElement): void {
  // A dialog around it has to open first.
  queueMicrotask(() => element.focus());
}

/** Moves to the first field that a form has marked. */
export function focusInvalid(form: HTMLFormElement | undefined): void {
  form?.querySelector<HTMLElement>("[aria-invalid=true]:is(input), [data-invalid=true] input")?.focus();
}
