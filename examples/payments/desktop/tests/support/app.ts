import { expect, type BrowserContext, type Page } from "@playwright/test";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import tauri from "../../shell/window/tauri.conf.json" with { type: "json" };
import type { Result, Shell } from "./shell";

export const PASSWORD = "correct horse battery";
const ORIGIN = "https://app.localhost";
const DIST = join(import.meta.dirname, "../../dist");

export function newUsername(): string {
  return `user-${randomUUID().slice(0, 8)}`;
}

/** The built page, under the window's content security policy, as its user sees it. */
export class App {
  readonly dialog;
  readonly balance;
  readonly history;
  /** Uncaught errors, and whatever the policy blocked. */
  readonly faults: string[] = [];

  private constructor(
    readonly page: Page,
    readonly shell: Shell,
  ) {
    this.dialog = page.getByRole("dialog");
    this.balance = page.getByRole("region", { name: "Balance" });
    this.history = page.getByRole("region", { name: "History" }).getByRole("listitem");
    page.on("pageerror", (error) => this.faults.push(error.message));
    page.on("console", (message) => message.type() === "error" && this.faults.push(message.text()));
  }

  static async open(context: BrowserContext, shell: Shell): Promise<App> {
    const page = await context.newPage();
    const app = new App(page, shell);
    await page.route(`${ORIGIN}/**`, (route) =>
      route.fulfill({
        path: join(DIST, new URL(route.request().url()).pathname),
        headers: { "content-security-policy": tauri.app.security.csp },
      }),
    );
    // In place of Tauri's own channel to the shell. The page has no code for tests.
    await page.exposeFunction("shell", (command: string, args: object) => shell.invoke(command, args));
    await page.addInitScript(() => {
      const invoke = async (...args: unknown[]) => {
        const result = await (window as unknown as { shell(...args: unknown[]): Promise<Result> }).shell(...args);
        // eslint-disable-next-line @typescript-eslint/only-throw-error -- Tauri rejects with the bare string.
        if ("Err" in result) throw result.Err;
        return result.Ok;
      };
      Object.assign(window, { __TAURI_INTERNALS__: { invoke } });
    });
    await page.goto(`${ORIGIN}/index.html`);
    return app;
  }

  /** Presses a button: in the dialog, if one is open. */
  async press(name: string | RegExp): Promise<void> {
    const scope = (await this.dialog.isVisible()) ? this.dialog : this.page;
    await scope.getByRole("button", { name, exact: true }).click();
  }

  async fill(fields: Record<string, string>): Promise<void> {
    for (const [name, value] of Object.entries(fields)) await this.page.getByRole("textbox", { name }).fill(value);
  }

  async signUp(name = "Test account"): Promise<string> {
    const username = newUsername();
    await this.press("New here? Open an account");
    await this.fill({ "Your name": name, Username: username, Password: PASSWORD });
    await this.press("Open account");
    await expect(this.balance).toContainText("€0.00");
    return username;
  }

  async logIn(username: string, password = PASSWORD): Promise<void> {
    await this.fill({ Username: username, Password: password });
    await this.press("Log in");
  }

  async deposit(amount: string, note = ""): Promise<void> {
    await this.press("Deposit");
    await this.fill({ Amount: amount, Note: note });
    await this.press("Deposit");
    await this.press("Done");
  }

  /** Goes as far as the review. */
  async prepareTransfer(to: string, amount: string, note = ""): Promise<void> {
    await this.press("Transfer");
    await this.fill({ Recipient: to, Amount: amount, Note: note });
    await this.press("Review");
    await expect(this.dialog.getByRole("group", { name: "Review" })).toBeVisible();
  }

  /** As a crash would. */
  async kill(): Promise<void> {
    await this.shell.kill();
    await this.page.context().close();
  }
}
