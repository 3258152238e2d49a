import { expect } from "@playwright/test";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "../support/fixtures";

test("a lost answer is retried, and the money moves once", async ({ open, tap }) => {
  const app = await open();
  await app.signUp();
  await app.deposit("50");
  await app.prepareTransfer("savings", "20");
  tap.mode = "lose-answers";
  const before = tap.seen.length;
  await app.press("Send €20.00");
  await expect(app.dialog).toContainText("Not confirmed yet");
  await expect.poll(() => tap.seen.length - before).toBeGreaterThan(3);

  await app.press("Close");
  await expect(app.page.getByText("Your transfer of €20.00 to @savings is not confirmed yet")).toBeVisible();
  await expect(app.page.getByRole("button", { name: "Transfer" })).toBeDisabled();
  tap.mode = "pass";
  await expect(app.page.getByText("Your transfer of €20.00 to @savings went through")).toBeVisible();
  await expect(app.balance).toContainText("€30.00");
  await expect(app.history).toHaveText([/−€20.00/, /\+€50.00/]);
});

test("a try that arrives after its retry was refused moves nothing", async ({ open, tap, profile }) => {
  const app = await open();
  await app.signUp();
  await expect(app.page.getByText("Nothing here yet")).toBeVisible();
  await app.prepareTransfer("savings", "20");
  tap.mode = "lose-requests";
  await app.press("Send €20.00");
  await expect(app.dialog).toContainText("Not confirmed yet");
  tap.mode = "pass";
  await expect(app.page.getByLabel("Amount")).toHaveAccessibleDescription(/balance is too low/);
  await app.press("Cancel");
  await app.deposit("50");

  expect(tap.lost).not.toHaveLength(0);
  for (const deliver of tap.lost) {
    const answer = (await deliver()).resume();
    expect(answer.statusCode, "the gateway let it in").toBe(profile === "lane" ? 200 : 422);
  }
  await app.deposit("1");
  await expect(app.history).toHaveText([/€51.00/, /€50.00/]);
});

for (const mode of ["lose-answers", "lose-requests"] as const) {
  test(`an open transfer outlives the app, and is settled by its own account alone (${mode})`, async ({
    open,
    tap,
  }) => {
    let app = await open();
    const username = await app.signUp();
    await app.deposit("50");
    await app.prepareTransfer("savings", "20");
    tap.mode = mode;
    await app.press("Send €20.00");
    await expect(app.dialog).toContainText("Not confirmed yet");
    await app.kill();
    tap.mode = "pass";

    app = await open();
    await app.signUp("Another account");
    await app.deposit("99");
    await expect(app.history).toHaveText([/\+€99.00/]);
    await app.press("Log out");

    await app.logIn(username);
    await expect(app.page.getByText("Your transfer of €20.00 to @savings went through")).toBeVisible();
    await expect(app.balance).toContainText("€30.00");
    await expect(app.history).toHaveText([/−€20.00/, /\+€50.00/]);
  });
}

test("an unreadable stored operation pauses payments, until it is read", { tag: "@once" }, async ({ open, home }) => {
  const app = await open();
  const username = await app.signUp();
  await app.press("Log out");
  const operation = { key: "left-open", kind: "deposit", amount: 700, note: "", counterparty: null };
  const store = (version: number) =>
    writeFile(join(home, `Desktop/unsettled-${username}.json`), JSON.stringify({ version, operation }));
  await store(2);
  await app.logIn(username);
  await expect(app.page.getByRole("alert")).toContainText(/Payments are paused.*a later version wrote it/);
  await expect(app.page.getByRole("button", { name: "Deposit" })).toBeDisabled();

  // Taken up twice, it could settle a second time, and wipe the next operation from the disk.
  await store(1);
  await app.page.getByRole("button", { name: "Try again" }).evaluate((button: HTMLElement) => {
    button.click();
    button.click();
  });
  await expect(app.balance).toContainText("€7.00");
  await app.press("On the wire");
  await expect(app.page.locator("summary", { hasText: "/v1/deposits" })).toHaveCount(1);
});

test("what cannot be loaded says so, and loads on another try", { tag: "@once" }, async ({ open, tap }) => {
  const app = await open();
  await app.signUp();
  tap.mode = "lose-requests";
  await app.press("Refresh");
  await expect(app.balance).toContainText("May be out of date");
  await app.press("Devices");
  await expect(app.page.getByRole("alert")).toContainText("Could not load your devices");
  tap.mode = "pass";
  await app.press("Try again");
  await expect(app.page.getByRole("listitem")).toHaveText([/Desktop\s*This device/]);
});
