//! Keystrokes and standard input, on their way through a broker and a gatekeeper.

use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use crate::report::Report;
use crate::rig::{Grid, Site, User, repeat, time};
use crate::{Options, Result};

const MB: usize = 1_000_000;

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let mut grid = Grid::new(options).await?;
    let user = grid.raise([Site::fork("north", 2)]).await?;
    let samples = options.size(100, 5);

    let mut shell = start(&user, &["shell", "--", "cat"])?;
    let (mut keys, screen) = shell.stdin.take().zip(shell.stdout.as_mut()).ok_or("no pipes")?;
    let mut echo = async || {
        keys.write_all(b"x").await?;
        Ok(screen.read_u8().await?)
    };
    echo().await?;
    report.row(
        "The echo of a key in `shell`",
        "ms",
        &repeat(samples * 10, async || time(echo()).await).await?,
    );
    keys.write_all(b"\n").await?;
    drop(keys);
    finish(shell).await?;

    let (mut idle, mut without) = (vec![], vec![]);
    for _ in 0..samples {
        without.push(time(user.downbeat(&["run", "/bin/true"])).await?);
        let open = async {
            let mut run = start(&user, &["run", "/bin/true"])?;
            let _held = run.stdin.take();
            finish(run).await
        };
        idle.push(time(open).await?);
    }
    report.row("`run /bin/true` with an idle pipe", "ms", &idle).beside("with /dev/null", &without);

    let bytes = options.size(500, 2) * MB;
    let counting = time(async {
        let mut run = start(&user, &["run", "--", "wc", "-c"])?;
        let mut input = run.stdin.take().ok_or("no pipe")?;
        tokio::io::copy(&mut tokio::io::repeat(7).take(bytes as u64), &mut input).await?;
        drop(input);
        let counted = finish(run).await?.trim() == bytes.to_string();
        Ok(counted.then_some(()).ok_or("some of the input was lost")?)
    });
    report.row("Standard input into `run`", "MB/s", &[(bytes / MB) as f64 * 1e3 / counting.await?]);
    Ok(())
}

fn start(user: &User, arguments: &[&str]) -> Result<Child> {
    let mut command = user.command();
    Ok(command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?)
}

async fn finish(child: Child) -> Result<String> {
    let output = child.wait_with_output().await?;
    output.status.success().then_some(()).ok_or("the command failed")?;
    Ok(String::from_utf8(output.stdout)?)
}
