import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

export type Result = { Ok: unknown } | { Err: string };

/** The real shell without its window (shell/device/examples/stdio.rs), and so the real security workers. */
export class Shell {
  /** Everything that it has told the page. */
  told = "";
  private readonly process;
  private readonly closed;
  private readonly waiting: ((result: Result) => void)[] = [];

  constructor(serverJson: string, folder: string, name: string) {
    const program = process.env.DEVICE_SHELL;
    if (!program) throw new Error("Run these tests with ./test, which builds what they need.");
    this.process = spawn(program, [serverJson, folder, name], { stdio: ["pipe", "pipe", "ignore"] });
    this.closed = once(this.process, "close");
    this.process.stdin.on("error", () => undefined); // A page may still call after `kill`.
    createInterface(this.process.stdout).on("line", (line) => {
      this.told += line;
      this.waiting.shift()?.(JSON.parse(line) as Result);
    });
  }

  invoke(command: string, args: object = {}): Promise<Result> {
    this.process.stdin.write(`${JSON.stringify({ command, ...args })}\n`);
    return new Promise((resolve) => this.waiting.push(resolve));
  }

  workers(): number[] {
    const { stdout } = spawnSync("pgrep", ["-P", String(this.process.pid)], { encoding: "utf8" });
    return stdout.split("\n").filter(Boolean).map(Number);
  }

  async kill(): Promise<void> {
    this.process.kill("SIGKILL");
    await this.closed;
  }
}
