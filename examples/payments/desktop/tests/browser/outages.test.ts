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

test("an unreadable stored operation pauses payments", { tag: "@once" }, async ({ open, home }) => {
  const app = await open();
  const username = await app.signUp();
  await app.press("Log out");
  await writeFile(join(home, `Desktop/unsettled-${username}.json`), '{"version":2,"operation":{}}');
  await app.logIn(username);
  await expect(app.page.getByRole("alert")).toContainText(/Payments are paused.*a later version wrote it/);
  await expect(app.page.getByRole("button", { name: "Deposit" })).toBeDisabled();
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
