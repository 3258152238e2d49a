import type { Call, Reply } from "./host";

const KEPT = 40;

export interface Logged extends Reply {
  id: number;
  call: Call;
}

/** A session's latest requests, newest first. The shell has taken the token out; this takes out the password. */
export class WireLog {
  entries = $state.raw<Logged[]>([]);
  private count = 0;

  onReply = (call: Call, reply: Reply): void => {
    const body = call.body && "password" in call.body ? { ...call.body, password: "(hidden)" } : call.body;
    this.entries = [{ ...reply, id: ++this.count, call: { ...call, body } }, ...this.entries].slice(0, KEPT);
  };
}
