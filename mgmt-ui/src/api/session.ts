import { Store } from "../store";
import { ApiError, call, remove, sessionKey, unreachableSince } from "./client";
import type { User } from "./types";

export type Tag = "management" | "policymaker" | "monitoring" | "administrator";

/** Undefined until it is known whether anyone is logged in. */
export const user = new Store<User | null | undefined>(undefined);

/** Why the last session ended, unless the user ended it. */
export const logoutReason = new Store("");

/** Set once a change that ends the user's own session has been sent. */
let expectedEnd = "";

sessionKey.follow((key) => {
  if (key) return;
  if (user.value) logoutReason.set(expectedEnd || "Your session has ended. Log in again to go on.");
  user.set(null);
});

export async function resume(): Promise<void> {
  if (!sessionKey.value) return user.set(null);
  try {
    user.set(await call<User>("GET", "/session"));
  } catch {
    user.set(null);
    if (unreachableSince.value) setTimeout(() => void (user.value ?? resume()), 2000);
  }
}

export async function logIn(username: string, password: string): Promise<void> {
  const body = { username, password };
  const { key, ...who } = await call<User & { key: string }>("POST", "/session", { body });
  sessionKey.set(key);
  logoutReason.set("");
  expectedEnd = "";
  user.set(who);
}

/** Makes a change that ends the user's session, and then says `outcome` where they log in. */
export async function endingSession(
  outcome: string,
  change: () => Promise<unknown>,
): Promise<void> {
  expectedEnd = `${outcome} Log in again to go on.`;
  try {
    await change();
    sessionKey.set("");
  } catch (error) {
    const mayHaveActed = error instanceof ApiError && (!error.status || error.status >= 500);
    expectedEnd = mayHaveActed
      ? "Your session has ended, so your change has probably been made. Log in with the new password."
      : "";
    throw error;
  }
}

/** Forgets the session's key, which logs the user out even if the broker does not answer. */
export function logOut(): void {
  remove("/session").catch(() => undefined);
  user.set(null);
  sessionKey.set("");
}

/** This only decides what the console offers. The broker decides what is allowed. */
export function may(tag: Tag): boolean {
  const tags = user.value?.tags ?? [];
  return tag === "management" || tags.includes(tag) || tags.includes("administrator");
}
