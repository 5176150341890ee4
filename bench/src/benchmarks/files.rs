//! One large file and many small ones, into a job and out of it, beside a plain TLS copy.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use downbeat_identity::Credential;
use downbeat_schemas::{JobId, Moment};
use openssl::ssl::{SslAcceptor, SslConnector, SslMethod, SslVerifyMode};
use serde_json::json;
use tokio::time::sleep;

use crate::report::{Goal, Report};
use crate::rig::{Grid, Site, User, highest_peak, time};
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

/// The job renames its input, so its own time is next to nothing.
async fn trip(user: &User, home: &Path, name: &str) -> Result<Trip> {
    let (file, target) = (home.join("job.json"), home.join("got"));
    fs::write(
        &file,
        json!({"command": ["/bin/mv", name, "out"], "inputs": name, "outputs": "out"}).to_string(),
    )?;
    let begun = Instant::now();
    let id: JobId = user.downbeat(&["submit", &file.to_string_lossy()]).await?.trim().parse()?;
    let (submit, submitted) = (begun.elapsed().as_secs_f64() * 1e3, Moment::now());
    user.finish(&id).await?;
    let ended = Moment::now();
    let started = user.client.status(id.as_str()).await?.started.ok_or("the job never started")?;
    let get = time(user.downbeat(&["get", id.as_str(), "--to", &target.to_string_lossy()])).await?;
    let mut compare = tokio::process::Command::new("diff");
    crate::rig::output(compare.arg("-rq").arg(home.join(name)).arg(target.join("out"))).await?;
    fs::remove_dir_all(target)?;
    let [staging, gathering] =
        [started - submitted, ended - started].map(|span| span.secs_f64() * 1e3);
    Ok(Trip { submit, staging, gathering, get })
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
