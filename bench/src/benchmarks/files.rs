//! One large file and many small ones, into a job and out of it, beside a plain TLS copy.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use downbeat_api::Follow;
use downbeat_identity::Credential;
use downbeat_schemas::{Control, Update};
use openssl::ssl::{SslAcceptor, SslConnector, SslMethod, SslVerifyMode};
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

use crate::report::{Goal, Report};
use crate::rig::{Grid, Site, User, highest_peak, output, time};
use crate::{Options, Result};

const BLOCK: usize = 1_000_000;
const PEER: &str = "A plain TLS copy";

/// In milliseconds.
struct Trip {
    submit: f64,
    staging: f64,
    gathering: f64,
    get: f64,
}

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let mut grid = Grid::new(options).await?;
    let user = grid.raise([Site::fork("north", 2)]).await?;
    let (megabytes, count) = (options.size(5000, 200), options.size(10_000, 1000));
    let home = grid.sandbox.path("files");
    fs::create_dir_all(home.join("small"))?;

    (0..count)
        .try_for_each(|number| write_random(&home.join(format!("small/{number}")), 1, 1000))?;
    let Trip { submit, staging, gathering, get } = trip(&user, &home, "small").await?;
    let row = report.row(
        &format!("{count} files of 1 kB, in and out"),
        "ms",
        &[submit + staging + gathering + get],
    );
    row.goal(Goal::MedianUnder(5000.0));

    write_random(&home.join("large"), megabytes, BLOCK)?;
    let [plain, flushed] = tls_copy(user.credential(), home.join("large"), home.join("copy"))?;
    let mut peak = 0.0;
    let watch = async {
        loop {
            peak = highest_peak().max(peak);
            sleep(Duration::from_millis(100)).await;
        }
    };
    let Trip { submit, staging, gathering, get } = tokio::select! {
        trip = trip(&user, &home, "large") => trip?,
        never = watch => never,
    };
    let rows = [
        ("in: `submit`, until it is on the broker's disk", submit),
        ("in: from the broker to the job", staging),
        ("in: both", submit + staging),
        ("out: from the job's end until it is kept", gathering),
        ("out: `get`, from the site through the broker", get),
        ("out: both", gathering + get),
    ];
    for (leg, took) in rows {
        let row = report.row(&format!("{megabytes} MB {leg}"), "ms", &[took]);
        row.beside(PEER, &[plain]).goal(Goal::RatioAtMost(2.0));
    }
    report.row("The plain copy, until it is on disk", "ms", &[flushed]).beside(PEER, &[plain]);
    report.row("The highest peak RSS of any process", "MB", &[peak]).goal(Goal::MedianUnder(100.0));
    Ok(())
}

/// It stops between the legs, to remove the copies that are no longer needed. The job renames its
/// input, so its own time is next to nothing.
async fn trip(user: &User, home: &Path, name: &str) -> Result<Trip> {
    let sh = async |script: &str| {
        output(Command::new("sh").args(["-ec", script]).current_dir(home)).await
    };
    let sum = async |path: &str| {
        sh(&format!("find {path} -type f | sort | xargs cat | cksum; rm -r {path}")).await
    };
    let (file, target) = (home.join("job.json"), home.join("got"));
    fs::write(&file, json!({"command": "true", "inputs": name, "start_after": "+1h"}).to_string())?;
    let submit = time(user.downbeat(&["submit", &file.to_string_lossy()])).await?;
    let sent = sum(name).await?;

    let signed = user.client.envelope("last").await?.unverified_mandate()?.description;
    let inputs = &signed.subjobs.first().ok_or("no subjob")?.inputs;
    let job = json!({"command": ["/bin/mv", name, "out"], "inputs": inputs, "outputs": "out", "hold_barrier": true});
    let (job, how) = (user.submit(&job).await?, Follow { wait: true, ..Follow::default() });
    let (id, mut ready) = (job.id.as_str(), None);
    let mut updates = user.client.follow(id, &how).await?;
    while ready.is_none() {
        if let Update::Status(status) = updates.next().await?.ok_or("the job was never ready")? {
            ready = status.subjobs.first().and_then(|part| part.checked_in);
        }
    }
    let staging = ready.map_or(f64::NAN, |ready| (ready - job.submitted).secs_f64() * 1e3);
    sh("find .. -type f -path '*/pieces/*' -delete").await?;

    let gathering = time(async {
        user.client.control(id, Control::ReleaseBarrier).await?;
        user.finish(&job.id).await
    });
    let gathering = gathering.await?;
    let get = time(user.downbeat(&["get", id, "--to", &target.to_string_lossy()])).await?;
    match sum("got/out").await? == sent {
        true => Ok(Trip { submit, staging, gathering, get }),
        false => Err("what came back is not what was sent".into()),
    }
}

fn write_random(path: &Path, blocks: usize, block: usize) -> Result {
    let (mut file, mut bytes) = (File::create(path)?, vec![0; block]);
    for _ in 0..blocks {
        openssl::rand::rand_bytes(&mut bytes)?;
        file.write_all(&bytes)?;
    }
    // So that writing it back is not charged to what follows.
    if blocks > 1 {
        file.sync_data()?;
    }
    Ok(())
}

/// From file to file over loopback, a thread at each end. It gives the time until the last byte is
/// written, and until it is on disk.
fn tls_copy(credential: &Credential, from: PathBuf, to: PathBuf) -> Result<[f64; 2]> {
    let mut server = SslAcceptor::mozilla_modern_v5(SslMethod::tls())?;
    server.set_certificate(credential.chain().first().ok_or("no certificate")?)?;
    server.set_private_key(credential.key())?;
    let mut client = SslConnector::builder(SslMethod::tls())?;
    client.set_verify(SslVerifyMode::NONE);
    client.set_read_ahead(true);
    let (server, listener) = (server.build(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let (address, begun) = (listener.local_addr()?, Instant::now());
    let sender = std::thread::spawn(move || {
        let mut tls = server.accept(listener.accept()?.0).map_err(io::Error::other)?;
        io::copy(&mut BufReader::with_capacity(BLOCK, File::open(from)?), &mut tls)?;
        tls.shutdown().map(drop).map_err(io::Error::other)
    });
    let mut tls = client.build().connect("localhost", TcpStream::connect(address)?)?;
    let mut copy = BufWriter::with_capacity(BLOCK, File::create(&to)?);
    io::copy(&mut tls, &mut copy)?;
    let (copy, written) = (copy.into_inner()?, begun.elapsed());
    copy.sync_data()?;
    let times = [written, begun.elapsed()].map(|it| it.as_secs_f64() * 1e3);
    sender.join().map_err(|_| "the sender panicked")??;
    fs::remove_file(to)?;
    Ok(times)
}
