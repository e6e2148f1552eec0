// Every page, where it is, and who may open it.
import type { VNode } from "preact";
import { may, type Tag } from "../api/session";
import { route } from "../route";
import { useStore } from "../store";
import { Empty, Page } from "../ui/Page";
import { Definitions } from "./admin/Definitions";
import { Limits } from "./admin/Limits";
import { Policies } from "./admin/Policies";
import { UserPage, Users } from "./admin/Users";
import { VhostPage, Vhosts } from "./admin/Vhosts";
import { AllBindings } from "./Bindings";
import { ChannelPage, Channels } from "./Channels";
import { ClusterPage } from "./Cluster";
import { ConnectionPage, Connections } from "./Connections";
import { Consumers } from "./Consumers";
import { ExchangePage, Exchanges } from "./Exchanges";
import { NodePage } from "./Nodes";
import { OverviewPage } from "./Overview";
import { QueuePage } from "./queue/QueuePage";
import { Queues } from "./queue/Queues";
import { Topology } from "./topology/Topology";
import { InstancePage } from "./workflows/InstancePage";
import { Workflows } from "./workflows/Workflows";
import { Worklist } from "./worklist/Worklist";

interface Section {
  path: string;
  /** A section without a title is not in the menu. */
  title?: string;
  /** Starts a group in the menu. */
  heading?: string;
  needs: Tag;
  hasVhosts?: boolean;
  /** Draws the page, given the rest of the path. */
  view: (...names: (string | undefined)[]) => VNode;
}

// prettier-ignore
export const SECTIONS: Section[] = [
  { path: "", title: "Overview", needs: "management", view: () => <OverviewPage /> },
  { path: "cluster", title: "Cluster", needs: "monitoring", view: () => <ClusterPage /> },
  { path: "nodes", needs: "monitoring",
    view: (name) => (name ? <NodePage name={name} /> : <ClusterPage />) },
  { path: "queues", title: "Queues and streams", heading: "Messaging", needs: "management", hasVhosts: true,
    view: (vhost, name, tab = "") => (vhost && name ? <QueuePage {...{ vhost, name, tab }} /> : <Queues />) },
  { path: "exchanges", title: "Exchanges", needs: "management", hasVhosts: true,
    view: (vhost, name, tab = "") => (vhost && name ? <ExchangePage {...{ vhost, name, tab }} /> : <Exchanges />) },
  { path: "bindings", title: "Bindings", needs: "management", hasVhosts: true, view: () => <AllBindings /> },
  { path: "topology", title: "Topology", needs: "management", hasVhosts: true, view: () => <Topology /> },
  { path: "workflows", title: "Workflows", needs: "management", hasVhosts: true,
    view: (vhost, id) => (vhost && id ? <InstancePage key={`${vhost} ${id}`} {...{ vhost, id }} /> : <Workflows />) },
  { path: "worklist", title: "Worklist", needs: "management", hasVhosts: true, view: () => <Worklist /> },
  { path: "connections", title: "Connections", heading: "Clients", needs: "management", hasVhosts: true,
    view: (name) => (name ? <ConnectionPage name={name} /> : <Connections />) },
  { path: "channels", title: "Channels", needs: "management", hasVhosts: true,
    view: (name) => (name ? <ChannelPage name={name} /> : <Channels />) },
  { path: "consumers", title: "Consumers", needs: "management", hasVhosts: true, view: () => <Consumers /> },
  { path: "policies", title: "Policies", heading: "Administration", needs: "management", hasVhosts: true,
    view: (tab) => <Policies isOperators={tab === "operator"} /> },
  { path: "limits", title: "Limits", needs: "management", view: () => <Limits /> },
  { path: "vhosts", title: "Vhosts", needs: "administrator",
    view: (name) => (name ? <VhostPage name={name} /> : <Vhosts />) },
  { path: "users", title: "Users", needs: "administrator",
    view: (name) => (name ? <UserPage name={name} /> : <Users />) },
  { path: "definitions", title: "Definitions", needs: "administrator", view: () => <Definitions /> },
];

export function View(): VNode {
  const [path = "", ...names] = useStore(route).segments;
  const section = SECTIONS.find((section) => section.path === path);
  if (section && may(section.needs)) return section.view(...names);
  return (
    <Page title={section ? "Not allowed" : "No such page"}>
      <Empty title={section ? `This page needs the ${section.needs} tag` : "The address is wrong"}>
        <a href="#/">Go to the overview</a>
      </Empty>
    </Page>
  );
}
