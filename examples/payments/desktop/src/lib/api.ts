// The services' API (../../../server/README.md), in plain JSON. The security worker does the sealing.

import { host, type Call, type Reply } from "./host";
import { toRequest, type Operation } from "./operation";
import { classify, type Outcome, type SignedOut } from "./outcome";

export interface User {
  username: string;
  name: string;
}

export interface Device {
  id: string;
  name: string;
  enrolled_at: string;
  current: boolean;
}

export interface Entry {
  id: number;
  kind: Operation["kind"];
  amount: number;
  balance: number;
  counterparty: User | null;
  note: string;
  at: string;
}

export interface HistoryPage {
  entries: Entry[];
  next: number | null;
}

interface Listener {
  onReply(call: Call, reply: Reply): void;
  onSignedOut?(outcome: SignedOut): void;
}

export const USERNAME = /^[a-z0-9_-]{3,32}$/;
const PAGE_SIZE = 10;
/** The gateway takes a moment to see a newly enrolled key. Only a refusal that outlasts these means "revoked". */
const ENROLMENT_PAUSES_MS = [50, 150, 400, 900];

export class Api {
  constructor(
    private readonly listener: Listener,
    private readonly account?: string,
  ) {}

  signUp = (body: User & { password: string }) =>
    this.send<{ user: User }>({ method: "POST", path: "/v1/signup", body });
  logIn = (body: { username: string; password: string }) =>
    this.send<{ user: User }>({ method: "POST", path: "/v1/login", body });
  logOut = () => this.sendOnce<null>({ method: "POST", path: "/v1/logout" });

  devices = () => this.get<{ devices: Device[] }>("/v1/devices");
  revoke = (id: string) => this.send<null>({ method: "DELETE", path: `/v1/devices/${id}` });
  user = (username: string) => this.get<User>(`/v1/users/${username}`);
  merchants = () => this.get<{ merchants: User[] }>("/v1/merchants");

  balance = () => this.get<{ balance: number }>("/v1/balance");
  history = (before?: number) =>
    this.get<HistoryPage>(`/v1/history?limit=${PAGE_SIZE}${before === undefined ? "" : `&before=${before}`}`);

  /** One try. Repeats and a lost session are left to `settle`, which must know of every try. */
  perform = (operation: Operation) => this.sendOnce<Entry>(toRequest(operation));

  private get<T>(path: string): Promise<Outcome<T>> {
    return this.send({ method: "GET", path });
  }

  private async send<T>(call: Call): Promise<Outcome<T>> {
    let outcome = await this.sendOnce<T>(call);
    for (const pause of ENROLMENT_PAUSES_MS) {
      if (outcome.kind !== "signed-out" || outcome.reason !== "revoked") break;
      await new Promise((resolve) => setTimeout(resolve, pause));
      outcome = await this.sendOnce<T>(call);
    }
    if (outcome.kind === "signed-out") this.listener.onSignedOut?.(outcome);
    return outcome;
  }

  private async sendOnce<T>(call: Call): Promise<Outcome<T>> {
    try {
      const reply = await host.request({ ...call, account: this.account });
      this.listener.onReply(call, reply);
      return classify(reply.answer);
    } catch (reason) {
      return { kind: "unknown", detail: String(reason) };
    }
  }
}
