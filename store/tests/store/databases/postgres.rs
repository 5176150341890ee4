//! A PostgreSQL server of a test's own, on loopback. `pg_config` says where its programs are.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    home: TempDir,
    programs: PathBuf,
    port: u16,
}

impl Postgres {
    pub fn new() -> Self {
        let found = Command::new("pg_config").arg("--bindir").output().expect("needs PostgreSQL");
        let programs = String::from_utf8(found.stdout).unwrap().trim().into();
        let home = tempfile::tempdir().unwrap();
        if home.path().metadata().unwrap().uid() == 0 {
            chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        let server = Self { home, programs, port };
        let options = ["--auth=trust", "--username=downbeat", "--no-sync", "--encoding=UTF8"];
        assert!(server.run("initdb", &options));
        server.start();
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://downbeat@127.0.0.1:{}/postgres", self.port)
    }

    /// From now on it takes only TLS, with this certificate and key, and only this password.
    #[allow(dead_code, reason = "only the broker's tests need it")]
    pub fn secure(&self, credential: &[u8], password: &str) {
        let sql = format!("--command=ALTER ROLE downbeat PASSWORD '{password}'");
        assert!(self.run("psql", &[&sql, &self.url()]));
        self.crash();
        let (data, owner) = (self.home.path().join("data"), self.home.path().metadata().unwrap());
        let settings = "ssl = on\nssl_cert_file = 'host.pem'\nssl_key_file = 'host.pem'\n";
        let access = "hostssl all all 127.0.0.1/32 scram-sha-256\n";
        for (name, bytes) in [
            ("host.pem", credential),
            ("postgresql.auto.conf", settings.as_bytes()),
            ("pg_hba.conf", access.as_bytes()),
        ] {
            let file = data.join(name);
            fs::write(&file, bytes).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
            chown(&file, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
        self.start();
    }

    /// Returns once it takes connections.
    pub fn start(&self) {
        let options = format!("--options=-h 127.0.0.1 -p {} -k ''", self.port);
        assert!(self.run("pg_ctl", &["start", "--log=log", &options]));
    }

    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let owner = self.home.path().metadata().unwrap();
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).env_clear().env("PGDATA", "data").current_dir(&self.home);
        let output = command.uid(owner.uid()).gid(owner.gid()).output().unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        output.status.success()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
