//! The systemd units. They work from systemd 239, which passes over keys that it does not know.

use std::path::Path;

use super::layout::{Layout, Service};
use crate::host_name;

/// Batch systems copy the limits of whoever submits, and `fork`'s jobs are the service's children.
const JOBS: &str = "\
# Only the gatekeeper is stopped. Jobs and their agents run on, and report when it is back.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
";

/// Set by root's own manager, none of these turns on `NoNewPrivileges`.
const FOR_ANY_LAUNCHER: &str = "\
LimitMEMLOCK=infinity

# Workers write to home directories, and some batch systems' commands are setuid.
# So do not add NoNewPrivileges, ProtectHome, PrivateTmp or ProtectSystem=strict.
ProtectSystem=full
ProtectKernelModules=yes
LockPersonality=yes
";

const FOR_JOBS_HERE: &str = "\
# Jobs run within this service, so it keeps what they may need, such as devices and containers.
CapabilityBoundingSet=~CAP_SYS_BOOT CAP_SYS_RAWIO CAP_SYS_TIME CAP_MAC_ADMIN CAP_MAC_OVERRIDE
";

const FOR_JOBS_ELSEWHERE: &str = "\
ProtectKernelTunables=yes
ProtectKernelLogs=yes
ProtectControlGroups=yes
PrivateDevices=yes
RestrictRealtime=yes
# What the launcher needs, and then what setuid helpers such as pbs_iff and oardo may.
CapabilityBoundingSet=CAP_SETUID CAP_SETGID CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL
CapabilityBoundingSet=CAP_NET_BIND_SERVICE CAP_AUDIT_WRITE CAP_SYS_RESOURCE
";

/// A user's own manager can apply these.
const FOR_ANY_BROKER: &str = "\
UMask=0077
NoNewPrivileges=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
";

const FOR_A_SYSTEM_S_BROKER: &str = "\
ProtectSystem=strict
ProtectHome=read-only
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
PrivateDevices=yes
";

pub fn gatekeeper(layout: &Layout, runs_jobs_here: bool) -> String {
    if layout.account().is_none() {
        let why =
            "# In a user's unit, any sandbox would break the setuid commands of batch systems.\n";
        return unit(layout, &[JOBS, why].concat());
    }
    let rest = if runs_jobs_here { FOR_JOBS_HERE } else { FOR_JOBS_ELSEWHERE };
    // The leases of pool accounts are kept in /etc.
    let writable = format!("ReadWritePaths={} -/etc/grid-security\n", quoted(&layout.state));
    unit(layout, &[JOBS, FOR_ANY_LAUNCHER, &writable, rest].concat())
}

pub fn broker(layout: &Layout) -> String {
    let Some(account) = layout.account() else { return unit(layout, FOR_ANY_BROKER) };
    let Layout { program, config, state, trust, .. } = layout;
    let is_temporary = |path: &Path| path.starts_with("/tmp") || path.starts_with("/var/tmp");
    let needs_tmp = [program, config, state, trust].iter().any(|path| is_temporary(path));
    let private_tmp = if needs_tmp { "no" } else { "yes" };
    let capability = if layout.listen.port() < 1024 { "CAP_NET_BIND_SERVICE" } else { "" };
    let service = format!(
        "User={account}\n\
         # Add the directory of `store.files`, and that of `audit`, if you set them.\n\
         ReadWritePaths={}\n\
         CapabilityBoundingSet={capability}\n\
         AmbientCapabilities={capability}\n\
         PrivateTmp={private_tmp}\n\
         {FOR_A_SYSTEM_S_BROKER}{FOR_ANY_BROKER}",
        quoted(state)
    );
    unit(layout, &service)
}

fn unit(layout: &Layout, service: &str) -> String {
    let (role, program) = (layout.role, quoted(&layout.program));
    let config = quoted(&layout.config).replace('$', "$$");
    let (conditions, target) = match layout.service {
        Service::System { .. } => (
            "Wants=network-online.target\n\
             After=network-online.target remote-fs.target nss-user-lookup.target time-sync.target"
                .into(),
            "multi-user",
        ),
        Service::Personal { .. } => (
            format!(
                "# Other login nodes may share this home directory.\nConditionHost={}",
                host_name()
            ),
            "default",
        ),
    };
    format!(
        "[Unit]\n\
         Description=Downbeat {role}\n\
         {conditions}\n\
         \n\
         [Service]\n\
         ExecStart={program} {role} --config {config}\n\
         ExecReload=kill -HUP $MAINPID\n\
         Restart=on-failure\n\
         RestartSec=2\n\
         TimeoutStopSec=20\n\
         \n\
         {service}\n\
         [Install]\n\
         WantedBy={target}.target\n"
    )
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy().replace('%', "%%");
    match text.contains([' ', '"', '\'', '\\']) {
        true => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
        false => text,
    }
}
