// The page's only way out: the four commands of shell/window. A command that fails rejects with a sentence.

import { invoke } from "@tauri-apps/api/core";
import type { Operation } from "./operation";

export type Profile = "lane" | "ecies";

export interface About {
  device: string;
  server: string;
  profile: Profile;
}

export interface Call {
  account?: string;
  method: "GET" | "POST" | "DELETE";
  path: string;
  body?: object;
  idempotencyKey?: string;
}

export interface Answer {
  status: number;
  sealaneError: string | null;
  body: unknown;
}

export interface WireMessage {
  method: string | null;
  url: string | null;
  status: number | null;
  headers: [string, string][];
  /** The inner headers that anyone on the way can read. */
  readable: [string, string][];
  length: number;
  /** Base64 of its first bytes. */
  body: string;
}

export interface Reply {
  profile: Profile;
  answer: Answer | null;
  wire: { id: number; request: WireMessage; response: WireMessage | null }[];
}

export const host = {
  about: () => invoke<About>("about"),
  request: (call: Call) => invoke<Reply>("request", { call }),
  loadUnsettled: (account: string) => invoke<Operation | null>("load_unsettled", { account }),
  storeUnsettled: (account: string, operation: Operation | null) =>
    invoke<null>("store_unsettled", { account, operation }),
};
