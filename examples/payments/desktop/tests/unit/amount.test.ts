import { expect, test } from "@playwright/test";
import { formatAmount, parseAmount } from "../../src/lib/amount";

test("reads amounts as people type them", () => {
  const cases: [number, string[]][] = [
    [1250, ["12.50", "12,50", "12.5", " 12,5 ", "€12.50", "12,50\u00a0€", "EUR 12.50", "012.50"]],
    [29, ["0.29", ",29", ".29"]],
    [123400, ["1234", "1 234", "1'234", "1,234.00", "1.234,0"]],
    [123456, ["1234.56", "1,234.56", "1.234,56", "1 234,56", "1\u202f234,56", "1’234.56"]],
    [100_000_000, ["1000000", "1,000,000", "1.000.000", "1.000.000,00"]],
  ];
  for (const [cents, texts] of cases) for (const text of texts) expect(parseAmount(text), text).toEqual({ cents });
});

test("refuses the rest, and says why", () => {
  const cases: [string, string[]][] = [
    ["Enter an amount", ["", " ", "€"]],
    ["two ways", ["1.234", "1,234", "€999.000"]],
    ["two decimals", ["0.125", "1234.567", "1.2345", "1,234.567"]],
    ["more than zero", ["0", "0,00", "-5", "−5", "€-5"]],
    ["The most", ["1000000.01", "9".repeat(30)]],
    ["too long", ["9".repeat(100_000)]],
    ["in digits", ["ten", "1e3", "0x10", "12²", "$5", ".", "12.", "1.2.3", "1,23,456", "1.234.56", "12 50", "1,2.50"]],
  ];
  for (const [why, texts] of cases) for (const text of texts) expect(parseAmount(text).error, text).toContain(why);
});

test("what it shows reads back the same", () => {
  const wrong = [];
  for (let cents = 1; cents <= 100_000_000; cents += 1 + Math.floor(cents / 500)) {
    const parsed = parseAmount(formatAmount(cents));
    if (parsed.error !== undefined || parsed.cents !== cents) wrong.push(cents);
  }
  expect(wrong).toEqual([]);
  expect(formatAmount(-5, "+")).toBe("−€0.05");
  expect(formatAmount(Number.MAX_SAFE_INTEGER, "+")).toBe("+€90,071,992,547,409.91");
});
