//! `status` and `cluster_status`, with those of rabbitmqctl's sections and keys that lebre has.

use lebre_broker::peers::{ClusterStatus, MemberState, MemberStatus};
use serde_json::{Value, json};

use super::items_of;
use crate::context::Context;
use crate::failure::Outcome;
use crate::request::get;
use crate::terms::plain;
use crate::{cluster, output};

type Section = (&'static str, Vec<String>);

struct NodeInfo {
    overview: Value,
    nodes: Value,
}

impl NodeInfo {
    fn gather(context: &Context) -> Outcome<Self> {
        let nodes = context.read(get("nodes", &[]))?;
        Ok(Self { overview: context.read(get("overview", &[]))?, nodes })
    }

    /// A node that is out of service answers only `/api/cluster`, so the rest is derived from that.
    fn while_out_of_service(status: &ClusterStatus) -> Self {
        let node = |member: &MemberStatus| {
            let is_drained = matches!(member.state, MemberState::Draining | MemberState::Drained);
            json!({ "name": member.name, "running": member.is_reachable, "being_drained": is_drained })
        };
        let nodes = status.nodes.iter().map(node).collect();
        Self { overview: json!({ "node": status.node }), nodes }
    }

    fn own_node(&self) -> &Value {
        let is_own = |node: &&Value| node["name"] == self.overview["node"];
        items_of(&self.nodes).iter().find(is_own).unwrap_or(&Value::Null)
    }

    fn listeners(&self, node: &Value) -> Vec<Value> {
        let all = items_of(&self.overview["listeners"]).iter();
        let describe = |listener: &Value| {
            json!({
                "node": listener["node"],
                "interface": listener["ip_address"],
                "port": listener["port"],
                "protocol": listener["protocol"],
                "purpose": purpose(&plain(&listener["protocol"])),
            })
        };
        all.filter(|listener| listener["node"] == node["name"]).map(describe).collect()
    }
}

fn purpose(protocol: &str) -> &str {
    match protocol {
        "amqp" => "AMQP 0-9-1",
        "amqp/ssl" => "AMQP 0-9-1 over TLS",
        "http" => "HTTP API",
        "https" => "HTTP API over TLS (HTTPS)",
        "http/prometheus" => "Prometheus exporter API over HTTP",
        "https/prometheus" => "Prometheus exporter API over TLS (HTTPS)",
        other => other,
    }
}

fn alarms(node: &Value) -> Vec<Value> {
    let raised = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")];
    let raised = raised.into_iter().filter(|(key, _)| node[key] == true);
    raised
        .map(|alarm| json!({ "type": "resource_limit", "resource": alarm.1, "node": node["name"] }))
        .collect()
}

fn alarm_line(alarm: &Value) -> String {
    let kind = if alarm["resource"] == "memory" { "Memory" } else { "Free disk space" };
    format!("{kind} alarm on node {}", plain(&alarm["node"]))
}

fn listener_line(listener: &Value) -> String {
    let [interface, port, protocol, purpose] =
        ["interface", "port", "protocol", "purpose"].map(|key| plain(&listener[key]));
    format!("{interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
}

fn gigabytes(bytes: &Value) -> String {
    format!("{:.4} gb", bytes.as_f64().unwrap_or_default() / 1e9)
}

fn print(sections: impl IntoIterator<Item = Section>) -> Outcome {
    for (index, (title, mut lines)) in sections.into_iter().enumerate() {
        if lines.is_empty() {
            lines.push("(none)".to_owned());
        }
        let head = ["", title, ""].into_iter().skip(usize::from(index == 0));
        head.chain(lines.iter().map(String::as_str)).try_for_each(output::line)?;
    }
    Ok(())
}

pub fn of_node(context: &Context) -> Outcome {
    let info = NodeInfo::gather(context)?;
    let node = info.own_node();
    let overview = &info.overview;
    let vhosts = context.read(get("vhosts", &[]).with("columns", "name"))?;
    let status = json!({
        "pid": plain(&node["os_pid"]).parse::<u64>().ok(),
        "uptime": node["uptime"].as_u64().map(|milliseconds| milliseconds / 1000),
        "is_under_maintenance": node["being_drained"],
        "product_name": overview["product_name"],
        "product_version": overview["product_version"],
        "rabbitmq_version": overview["rabbitmq_version"],
        "node": node["name"],
        "data_directory": node["db_dir"],
        "active_plugins": node["enabled_plugins"],
        "alarms": alarms(node),
        "memory": { "strategy": "rss", "total": { "rss": node["mem_used"] } },
        "vm_memory_calculation_strategy": "rss",
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "file_descriptors": { "total_used": node["fd_used"], "total_limit": node["fd_total"] },
        "disk_free_limit": node["disk_free_limit"],
        "disk_free": node["disk_free"],
        "totals": {
            "connection_count": overview["object_totals"]["connections"],
            "queue_count": overview["object_totals"]["queues"],
            "virtual_host_count": items_of(&vhosts).len(),
        },
        "listeners": info.listeners(node),
    });
    context.announce(format_args!("Status of node {} ...", plain(&node["name"])));
    if context.output.is_json() { output::json(&status) } else { print(node_sections(&status)) }
}

fn node_sections(status: &Value) -> [Section; 8] {
    let at = |pointer| status.pointer(pointer).unwrap_or(&Value::Null);
    let fact = |(label, pointer)| format!("{label}: {}", plain(at(pointer)));
    let size = |(label, pointer)| format!("{label}: {}", gigabytes(at(pointer)));
    let runtime = [
        ("OS PID", "/pid"),
        ("Uptime (seconds)", "/uptime"),
        ("Is under maintenance?", "/is_under_maintenance"),
        ("Product name", "/product_name"),
        ("Product version", "/product_version"),
        ("RabbitMQ version", "/rabbitmq_version"),
        ("Node name", "/node"),
    ];
    let memory = [
        ("Total memory used", "/memory/total/rss"),
        ("Memory high watermark setting, computed to", "/vm_memory_high_watermark_limit"),
    ];
    let files =
        [("Total", "/file_descriptors/total_used"), ("limit", "/file_descriptors/total_limit")];
    let disk =
        [("Low free disk space watermark", "/disk_free_limit"), ("Free disk space", "/disk_free")];
    let totals = [
        ("Connection count", "/totals/connection_count"),
        ("Queue count", "/totals/queue_count"),
        ("Virtual host count", "/totals/virtual_host_count"),
    ];
    let listeners = items_of(at("/listeners")).iter();
    [
        ("Runtime", runtime.map(fact).into()),
        ("Data directory", vec![fact(("Node data directory", "/data_directory"))]),
        ("Alarms", items_of(at("/alarms")).iter().map(alarm_line).collect()),
        ("Memory", memory.map(size).into()),
        ("File Descriptors", vec![files.map(fact).join(", ")]),
        ("Free Disk Space", disk.map(size).into()),
        ("Totals", totals.map(fact).into()),
        (
            "Listeners",
            listeners.map(|listener| format!("Interface: {}", listener_line(listener))).collect(),
        ),
    ]
}

pub fn of_cluster(context: &Context) -> Outcome {
    context.accept_any_member();
    let status = cluster::status(context)?;
    let info = match NodeInfo::gather(context) {
        Err(failure) if failure.is_out_of_service() => NodeInfo::while_out_of_service(&status),
        info => info?,
    };
    let nodes = items_of(&info.nodes);
    let overview = &info.overview;
    let name = |node: &Value| plain(&node["name"]);
    let all: Vec<_> = nodes.iter().map(name).collect();
    let running: Vec<_> = nodes.iter().filter(|node| node["running"] == true).map(name).collect();
    let alarms: Vec<_> = nodes.iter().flat_map(alarms).collect();
    let maintenance = |node: &Value| {
        if node["being_drained"] == true {
            "marked for maintenance"
        } else {
            "not under maintenance"
        }
    };
    if context.output.is_json() {
        let by_node = |of: &dyn Fn(&Value) -> Value| -> Value {
            nodes.iter().map(|node| (name(node), of(node))).collect()
        };
        return output::json(&json!({
            "cluster_name": overview["cluster_name"],
            "disk_nodes": all,
            "ram_nodes": [],
            "running_nodes": running,
            "versions": by_node(&|node| json!({ "rabbitmq_version": node["rabbitmq_version"] })),
            "cpu_cores": by_node(&|node| node["processors"].clone()),
            "maintenance_status": by_node(&|node| maintenance(node).into()),
            "alarms": alarms,
            "partitions": {},
            "listeners": by_node(&|node| info.listeners(node).into()),
        }));
    }
    let each = |line: &dyn Fn(&Value) -> String| nodes.iter().map(line).collect();
    let version = |node: &Value| {
        Some(format!("{}: RabbitMQ {}", name(node), node["rabbitmq_version"].as_str()?))
    };
    let listeners = nodes.iter().flat_map(|node| info.listeners(node));
    let listener = |listener: Value| {
        format!("Node: {}, interface: {}", plain(&listener["node"]), listener_line(&listener))
    };
    context.announce(format_args!("Cluster status of node {} ...", plain(&overview["node"])));
    let findings = [cluster::safety(&status)].into_iter().chain(status.problems.iter().cloned());
    let safety = status.id.as_ref().map(|_| ("Safety", findings.collect()));
    let sections = [
        ("Basics", vec![format!("Cluster name: {}", plain(&overview["cluster_name"]))]),
        ("Disk Nodes", all),
        ("Running Nodes", running),
        (
            "Versions",
            nodes.iter().filter(|node| node["running"] == true).filter_map(version).collect(),
        ),
        (
            "Maintenance status",
            each(&|node| format!("Node: {}, status: {}", name(node), maintenance(node))),
        ),
        ("Alarms", alarms.iter().map(alarm_line).collect()),
        ("Network Partitions", Vec::new()),
        ("Listeners", listeners.map(listener).collect()),
    ];
    print(sections.into_iter().chain(safety))
}
