import type { VNode } from "preact";
import { put } from "../api/client";
import { endingSession } from "../api/session";
import { Action } from "../ui/Action";
import { Input, text } from "../ui/fields";

async function change(form: FormData): Promise<void> {
  const password = text(form, "password");
  if (password !== text(form, "again")) throw new Error("The two passwords differ.");
  const body = { old_password: text(form, "old"), password };
  await endingSession("Your password is changed.", () => put("/whoami/password", body));
}

export function OwnPassword(): VNode {
  const field = (label: string, name: string, autocomplete: string): VNode => (
    <Input type="password" required {...{ label, name, autocomplete }} />
  );
  return (
    <Action
      label="Password…"
      title="Change your password"
      submit="Change"
      look="small"
      onSubmit={change}
    >
      {field("Present password", "old", "current-password")}
      {field("New password", "password", "new-password")}
      {field("Once more", "again", "new-password")}
      <p>
        All your sessions end. Clients that log in as you need the new password when they next
        connect.
      </p>
    </Action>
  );
}
