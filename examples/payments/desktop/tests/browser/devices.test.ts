import { expect } from "@playwright/test";
import { readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "../support/fixtures";

test("a revoked device is sent back to log-in, and can enrol again", async ({ open }) => {
  const [desktop, laptop] = [await open(), await open("Laptop")];
  const username = await desktop.signUp();
  await laptop.logIn(username, "not the password");
  await expect(laptop.page.getByRole("alert")).toContainText(/password/i);
  await laptop.logIn(username);
  await expect(laptop.page.getByText("Nothing here yet")).toBeVisible();

  await desktop.press("Devices");
  await desktop.press("Revoke Laptop");
  await desktop.press("Revoke");
  await expect(desktop.page.getByRole("listitem")).toHaveText([/Desktop/]);

  await laptop.press("Refresh");
  await expect(laptop.page.getByRole("status")).toContainText(/it was revoked|ended from another device/);
  await laptop.logIn(username);
  await expect(laptop.balance).toContainText("€0.00");

  await desktop.press("Revoke Desktop");
  await desktop.press("Revoke");
  await expect(desktop.page.getByText("You revoked this device.")).toBeVisible();
});

test("a payment under an ended session is not made, then or later", async ({ open }) => {
  const app = await open();
  const account = await app.signUp();
  await app.deposit("5");
  await app.prepareTransfer("savings", "5");
  await app.shell.invoke("request", { call: { account, method: "POST", path: "/v1/logout" } });
  await app.press("Send €5.00");
  await expect(app.page.getByText(/session expired.*transfer of €5.00 to @savings was not made/)).toBeVisible();
  await app.logIn(account);
  await app.deposit("1");
  await expect(app.history).toHaveText([/€6.00/, /€5.00/]);
});

test("workers come back when they die, and die with the shell", async ({ open, home, profile }) => {
  const app = await open();
  await app.signUp();
  expect((await stat(join(home, "Desktop"))).mode & 0o777).toBe(0o700);
  const first = app.shell.workers();
  expect(first).toHaveLength(profile === "lane" ? 1 : 2);
  for (const pid of first) process.kill(pid, "SIGKILL");
  await app.deposit("3");
  await expect(app.history).toHaveText([/\+€3.00/]);

  const second = app.shell.workers();
  expect(second).toHaveLength(first.length);
  await app.kill();
  // A process that has ended has no command line, even before it is reaped.
  for (const pid of second) await expect.poll(() => readFile(`/proc/${pid}/cmdline`, "utf8").catch(() => "")).toBe("");
});

test(
  "the shell passes on only the API's requests, for the account that is logged in",
  { tag: "@once" },
  async ({ open }) => {
    const app = await open();
    const account = await app.signUp();
    const get = (path: string, as = account) =>
      app.shell.invoke("request", { call: { account: as, method: "GET", path } });
    expect(await get("/v1/balance")).toMatchObject({ Ok: { answer: { status: 200 } } });
    expect(await get("/v1/balance", "demo")).toMatchObject({ Ok: { answer: { status: 401 } } });
    for (const path of ["/wire", "/v1/login", "/v1/users/..", "/v1/users/a%2Fb", "//v1/balance"]) {
      expect(await get(path)).toEqual({ Err: "The API has no such request." });
    }
    expect(await app.shell.invoke("load_unsettled", { account: "../device" })).toEqual({
      Err: "That is not a username.",
    });
  },
);

test("the window says why it cannot start", { tag: "@once" }, async ({ open, home }) => {
  const file = join(home, "server.json");
  await writeFile(file, `\ufeff${await readFile(file, "utf8")}\r\n`, "utf16le");
  await expect((await open()).page.getByRole("heading")).toHaveText("Welcome back");
  await expect((await open()).page.getByRole("alert")).toContainText("This device is open in another window");
  await writeFile(file, "{}");
  await expect((await open("Laptop")).page.getByRole("alert")).toContainText("server.json: missing field `url`");
});

test("a transfer from a revoked device stays open until the next log-in", async ({ open }) => {
  const [desktop, laptop] = [await open(), await open("Laptop")];
  const username = await laptop.signUp();
  await laptop.deposit("5");
  await laptop.prepareTransfer("savings", "2");
  await desktop.logIn(username);
  await desktop.press("Devices");
  await desktop.press("Revoke Laptop");
  await desktop.press("Revoke");
  await expect(desktop.page.getByRole("listitem")).toHaveCount(1);
  // Until the gateway notices, the refusal is the service's own.
  const call = { account: username, method: "GET", path: "/v1/balance" };
  await expect
    .poll(async () => JSON.stringify(await laptop.shell.invoke("request", { call })))
    .toMatch(/"sealaneError":"/);

  await laptop.press("Send €2.00");
  await expect(laptop.page.getByText(/it was revoked. Your transfer is not confirmed yet/)).toBeVisible();
  await laptop.logIn(username);
  await expect(laptop.history).toHaveText([/−€2.00/, /\+€5.00/]);
});
