import AxeBuilder from "@axe-core/playwright";
import { expect } from "@playwright/test";
import { newUsername, PASSWORD } from "../support/app";
import { test } from "../support/fixtures";

test("everything works by keyboard", { tag: "@once" }, async ({ open }) => {
  const app = await open();
  const { page } = app;
  const { keyboard } = page;
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const typeFrom = async (label: string, text: string) => {
    await expect(page.getByLabel(label)).toBeFocused();
    for (const [index, field] of text.split("\t").entries()) {
      if (index > 0) await keyboard.press("Tab");
      await keyboard.type(field);
    }
    await keyboard.press("Enter");
  };
  const tabTo = async (name: string, key = "Tab") => {
    const target = (await app.dialog.isVisible()) ? app.dialog.getByRole("button", { name }) : button(name);
    await expect(target).toBeEnabled();
    for (let tabs = 0; tabs < 12 && !(await target.evaluate((it) => it.matches(":focus"))); tabs++)
      await keyboard.press(key);
    await expect(target).toBeFocused();
    await expect(target).toHaveCSS("outline-style", "solid");
    await keyboard.press("Enter");
  };

  await tabTo("New here? Open an account");
  await typeFrom("Your name", `Keyboard account\t${newUsername()}\t${PASSWORD}`);
  await expect(page.getByRole("heading", { name: "Account" })).toBeFocused();

  await tabTo("Deposit");
  await typeFrom("Amount", "30");
  await expect(button("Done")).toBeFocused();
  await keyboard.press("Enter");
  await expect(app.dialog).toBeHidden();
  await expect(button("Deposit")).toBeFocused();

  await tabTo("Pay", "Shift+Tab");
  await expect(page.getByRole("radio").first()).toBeFocused();
  await keyboard.press("ArrowDown");
  await keyboard.press("Tab");
  await typeFrom("Amount", "2,5");
  await tabTo("Pay €2.50");
  await expect(button("Done")).toBeFocused();
  await keyboard.press("Escape");

  await tabTo("Transfer", "Shift+Tab");
  await typeFrom("Recipient", "savings\t7");
  await expect(page.getByRole("group", { name: "Review" })).toBeFocused();
  await keyboard.press("Enter"); // One too many sends nothing.
  await tabTo("Send €7.00");
  await tabTo("Done");
  await expect(app.balance).toContainText("€20.50");

  await tabTo("On the wire", "Shift+Tab");
  await tabTo("Close the panel");
  await tabTo("Devices", "Shift+Tab");
  await tabTo("Revoke Desktop");
  await expect(button("Cancel")).toBeFocused();
  await keyboard.press("Escape");
  await tabTo("Log out", "Shift+Tab");
  await expect(page.getByLabel("Username")).toBeFocused();
});

test("users' text stays text, in a window of any size", { tag: "@once" }, async ({ open }) => {
  const app = await open();
  const { page } = app;
  const name = `<img src=x onerror=alert(1)>${"W".repeat(50)}`;
  await app.signUp(name);
  await app.deposit("1", `</bdi><h1>x</h1>\u2069\u202egnp.exe ${"W".repeat(100)}`);
  await app.press("On the wire");

  await expect(page.getByRole("banner")).toContainText(name);
  await expect(app.history).toContainText(["</bdi><h1>x</h1>[U+2069][U+202E]gnp.exe"]);
  await expect(page.locator("img")).toHaveCount(0);
  expect(await page.locator("body").textContent()).not.toMatch(/[\u2069\u202e]/);
  for (const width of [1280, 1150, 800, 400]) {
    await page.setViewportSize({ width, height: 520 });
    const overflowing = await page
      .locator("html, header, main, aside, li")
      .evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.tagName));
    expect(overflowing, `at ${width} px`).toEqual([]);
  }
});

test("axe finds nothing, in light or dark", { tag: "@once" }, async ({ open }) => {
  const app = await open();
  const audit = async () => {
    for (const colorScheme of ["light", "dark"] as const) {
      await app.page.emulateMedia({ colorScheme });
      const { violations } = await new AxeBuilder({ page: app.page }).setLegacyMode().analyze();
      expect(violations.map(({ id, nodes }) => [id, nodes.map((node) => node.html)])).toEqual([]);
    }
  };
  await app.press("Log in");
  await audit();
  await app.logIn("demo", "sealed-and-sound");
  await expect(app.history.first()).toBeVisible();
  await app.press("On the wire");
  await audit();
  await app.press("Pay");
  await expect(app.page.getByRole("radio").first()).toBeVisible();
  await app.press("Review");
  await audit();
});
