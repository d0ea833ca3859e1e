// The globals of a basal flow. Use with `"lib": ["es2024"]`, and no DOM.
// Generated: `ck-basal types DIR` writes it again, with the flow's ops.

declare const kv: {
  get: (key: string) => Promise<any>;
  set: (key: string, value: unknown, options?: { ifAbsent?: boolean; ttl?: number | string }) => Promise<boolean>;
  delete: (key: string) => Promise<boolean>;
  list: (prefix?: string) => Promise<string[]>;
};

declare const fs: {
  read: (path: string, options?: { maxBytes?: number }) => Promise<{ text: string }>;
  list: (dir: string) => Promise<{ name: string; kind: 'file' | 'dir' | 'symlink' | 'other' }[]>;
  stat: (path: string) => Promise<{ exists: boolean; kind?: 'file' | 'dir' | 'other'; size?: number; mtime_ms?: number }>;
  write: (path: string, text: string) => Promise<{ bytes: number }>;
};

declare const git: {
  log: (repo: string, options?: { ref?: string; path?: string; sinceMs?: number; maxCount?: number }) => Promise<{ sha: string; subject: string; author_ms: number }[]>;
  revParse: (repo: string, ref: string) => Promise<string>;
  describeTags: (repo: string, options?: { pattern?: string }) => Promise<{ nearest: string | null; tags: string[] }>;
  show: (repo: string, rev: string, path: string) => Promise<string>;
  diff: (repo: string, from: string, to: string, options?: { path?: string }) => Promise<string>;
};

declare const net: {
  fetch: (url: string | URL, options?: { method?: string; headers?: Record<string, string>; body?: unknown; timeout?: number | string; retry?: number | boolean; secret?: string; idempotencyKey?: string }) => Promise<{ status: number; headers: Record<string, string>; body: string | null; body_error?: string }>;
};

declare const ops: {
  call: (module: string, op: string, args?: Record<string, unknown>) => Promise<any>;
};

declare const llm: (request: { prompt: string; system?: string; max_output?: number; temperature?: number; schema?: object }) => Promise<{ text: string; value?: any; stop: 'end' | 'length' | 'refusal'; usage: ModelUsage }>;

declare const classify: <Label extends string>(text: string, labels: readonly Label[]) => Promise<Label>;

declare const runAgent: (request: { prompt: string; system?: string; tools: { module: string; op: string }[]; maxSteps?: number; max_output?: number; temperature?: number }) => Promise<{ text: string; steps: number; stop: 'end' | 'length' | 'refusal'; usage: ModelUsage }>;

declare const sink: {
  digest: (agent: string, item: { title: string; body: string; data?: unknown; links?: ({ kind: 'url'; url: string } | { kind: 'work'; id: string })[] }, action?: 'silent' | 'piggyback' | 'wake', options?: { replace_key?: string }) => Promise<{ disposition: string }>;
  status: (agent: string, text: string) => Promise<{ disposition: string }>;
  notice: {
    send: (notice: { title: string; severity: 'info' | 'attention'; key: string; body?: string }) => Promise<{ outcome: 'sent' | 'unchanged' }>;
    resolve: (notice: { key: string }) => Promise<{ outcome: 'resolved' | 'unchanged' }>;
  };
  wait: {
    resolve: (outcome: 'met' | 'failed', note?: string) => Promise<{ resolved: number }>;
  };
  room: {
    post: (room_id: string, text: string, options?: { mentions?: string[] }) => Promise<{ room_id: string; seq: number }>;
  };
};

declare const instance: {
  end: () => Promise<void>;
};

declare const facts: (agent: string, options?: { fields?: ('identity' | 'residence' | 'activity' | 'attention')[] }) => Promise<Record<string, any>>;

declare const waitForEvent: (options: { module: string; name: string; match?: Record<string, string | { equals: string } | { pattern: string }>; timeout?: number | string }) => Promise<{ module: string; name: string; version: number; event_key: string; headers: Record<string, string>; body: any } | null>;

declare const ask: <Option extends string>(question: { title: string; options: Option[]; timeout?: number | string }) => Promise<Option | null>;

declare const sleep: (duration: number | string) => Promise<void>;

declare const setTimeout: (callback: (...args: any[]) => void, ms?: number, ...args: any[]) => number;

declare const trigger: any;
declare const params: Record<string, any>;
declare const self: { agent_id: string | null };

/** What a refused or failed call rejects with. */
interface HostError extends Error {
  name: "HostError";
  data: { code: string; [field: string]: unknown };
}

/** What a library in `imports` exports. */
declare function require(name: string): any;
declare function now(): number;
declare function random(): number;
declare function formatTime(time: number | Date, pattern: string, zone?: string): string;
declare function step<T>(name: string, fn: () => T): T;
declare function clearTimeout(id: number | undefined): void;
declare function queueMicrotask(callback: () => void): void;
declare function structuredClone<T>(value: T): T;
declare function atob(base64: string): string;
declare function btoa(bytes: string): string;

declare const console: Record<
  | "log" | "info" | "debug" | "warn" | "error" | "trace" | "dir" | "table" | "assert" | "clear"
  | "group" | "groupCollapsed" | "groupEnd" | "count" | "countReset" | "time" | "timeLog" | "timeEnd",
  (...values: unknown[]) => void
>;

declare const crypto: {
  randomUUID(): string;
  getRandomValues<T extends ArrayBufferView>(array: T): T;
};

declare class DOMException extends Error {
  constructor(message?: string, name?: string);
  readonly code: number;
}

declare class TextEncoder {
  readonly encoding: string;
  encode(text?: string): Uint8Array;
  encodeInto(text: string, into: Uint8Array): { read: number; written: number };
}

declare class TextDecoder {
  constructor(label?: string, options?: { fatal?: boolean; ignoreBOM?: boolean });
  readonly encoding: string;
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  decode(bytes?: ArrayBuffer | ArrayBufferView, options?: { stream?: boolean }): string;
}

declare class URL {
  constructor(url: string | URL, base?: string | URL);
  static canParse(url: string | URL, base?: string | URL): boolean;
  static parse(url: string | URL, base?: string | URL): URL | null;
  href: string;
  readonly origin: string;
  protocol: string;
  username: string;
  password: string;
  host: string;
  hostname: string;
  port: string;
  pathname: string;
  search: string;
  readonly searchParams: URLSearchParams;
  hash: string;
  toJSON(): string;
}

declare class URLSearchParams {
  constructor(init?: string | Record<string, string> | Iterable<readonly string[]>);
  readonly size: number;
  append(name: string, value: string): void;
  delete(name: string, value?: string): void;
  get(name: string): string | null;
  getAll(name: string): string[];
  has(name: string, value?: string): boolean;
  set(name: string, value: string): void;
  sort(): void;
  forEach(callback: (value: string, name: string, all: URLSearchParams) => void): void;
  keys(): IterableIterator<string>;
  values(): IterableIterator<string>;
  entries(): IterableIterator<[string, string]>;
  [Symbol.iterator](): IterableIterator<[string, string]>;
}

/** Over all of a call's answers. `usd` is there if the model has a price. */
interface ModelUsage {
  input_tokens: number;
  output_tokens: number;
  usd?: number;
}
