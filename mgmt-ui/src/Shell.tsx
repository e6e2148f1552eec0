import type { VNode } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import { reasonOf } from "./api/client";
import { useResource } from "./api/resource";
import { logOut, may, user as currentUser } from "./api/session";
import type { User } from "./api/types";
import { OwnPassword } from "./pages/OwnPassword";
import { SECTIONS, View } from "./pages/sections";
import { chosenTheme, refreshPeriod } from "./preferences";
import { route, withQuery } from "./route";
import { type Store, useStore } from "./store";
import { DialogHost } from "./ui/Action";
import { type Choices, Select } from "./ui/fields";
import { Name } from "./ui/links";
import { Toasts, Unreachable } from "./ui/notices";
import { Empty } from "./ui/Page";

const PERIODS: Choices = [
  ["1", "1 s"],
  ["5", "5 s"],
  ["30", "30 s"],
  ["0", "Paused"],
];
const THEMES: Choices = [
  ["system", "System"],
  ["light", "Light"],
  ["dark", "Dark"],
];

function Preference(props: { label: string; store: Store<string>; choices: Choices }): VNode {
  const { store, ...rest } = props;
  return <Select {...rest} value={useStore(store)} onPick={(value) => store.set(value)} />;
}

function Navigation(): VNode {
  const { segments, query } = useStore(route);
  const current = segments[0] === "nodes" ? "cluster" : (segments[0] ?? "");
  const listed = SECTIONS.filter((section) => section.title && may(section.needs));
  return (
    <nav aria-label="Sections">
      {listed.map(({ path, title, heading, hasVhosts }) => [
        heading && <p>{heading}</p>,
        <a
          key={path}
          href={withQuery(`#/${path}`, { vhost: hasVhosts ? query.get("vhost") : null })}
          aria-current={path === current ? "page" : undefined}
        >
          {title}
        </a>,
      ])}
    </nav>
  );
}

function GuardedView(): VNode {
  const [error] = useErrorBoundary() as [unknown, unknown];
  return error ? <Empty title="This page could not be drawn">{reasonOf(error)}</Empty> : <View />;
}

function focusSearch(event: KeyboardEvent): void {
  const isTyping =
    event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const search = document.querySelector<HTMLElement>("main input[type=search]");
  if (event.key !== "/" || isTyping || !search) return;
  event.preventDefault();
  search.focus();
}

export function Shell({ user }: { user: User }): VNode {
  const place = JSON.stringify(useStore(route).segments);
  const cluster = useResource<{ name: string }>("/cluster-name").data?.name;
  const latest = useResource<User>("/session").data;
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef<HTMLElement>(null);

  useEffect(() => {
    if (latest && String(latest.tags) !== String(user.tags)) currentUser.set(latest);
  }, [latest, user]);
  useEffect(() => {
    setMenuOpen(false);
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);
  useEffect(() => {
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);

  return (
    <div class="shell">
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <header class={isMenuOpen ? "sidebar open" : "sidebar"}>
        <div class="brand">
          <img src="console/icon.svg" alt="" />
          <div>
            <strong>lebre</strong>
            <small title={cluster}>
              <Name text={cluster ?? ""} />
            </small>
          </div>
          <button aria-expanded={isMenuOpen} onClick={() => setMenuOpen(!isMenuOpen)}>
            Menu
          </button>
        </div>
        <Navigation />
        <div class="account">
          <Preference label="Refresh" store={refreshPeriod} choices={PERIODS} />
          <Preference label="Theme" store={chosenTheme} choices={THEMES} />
          <Name text={user.name} />
          <div>
            <OwnPassword />
            <button class="small" onClick={logOut}>
              Log out
            </button>
          </div>
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        <Unreachable />
        <GuardedView key={place} />
      </main>
      <DialogHost />
      <Toasts />
    </div>
  );
}
