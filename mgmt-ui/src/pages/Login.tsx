import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { ApiError } from "../api/client";
import { logoutReason, logIn } from "../api/session";
import { useStore } from "../store";
import { Input, text } from "../ui/fields";
import { Form } from "../ui/Form";

async function submit(form: FormData): Promise<void> {
  const name = text(form, "username");
  await logIn(name, text(form, "password")).catch((error: unknown) => {
    if (!(error instanceof ApiError)) throw error;
    if (error.code === "not_authorised")
      throw new Error("This user has no tag that opens the console.");
    const isGuest = error.code === "not_authorized" && name === "guest";
    throw new Error(
      isGuest ? `${error.message}, or guest is not on the broker’s own machine.` : error.message,
    );
  });
}

export function Login(): VNode {
  const why = useStore(logoutReason);
  useEffect(() => {
    document.title = "Log in · lebre";
    document.querySelector("input")?.focus();
  }, []);
  return (
    <main class="login card">
      <h1>
        <img src="console/icon.svg" alt="" /> lebre
      </h1>
      {why && <p class="notice warn">{why}</p>}
      <Form submit="Log in" onSubmit={submit}>
        <Input label="User" name="username" autocomplete="username" required />
        <Input
          label="Password"
          name="password"
          type="password"
          autocomplete="current-password"
          required
        />
      </Form>
    </main>
  );
}
