//! The limits on what the client reads, with the binary held to little memory and time.

use std::fs;

use serde_json::{Value, json};

use super::{MIB, capped};
use crate::harness::{Grid, Site, User, assert_says, block_on};

/// In KiB, and in seconds of an unoptimised build on a slow machine.
pub const CAPS: [&str; 2] = ["-d 524288", "-t 30"];

/// What is counted, the most that passes, the words of the refusal, and a file with so many.
pub struct Case(pub &'static str, pub usize, pub &'static str, pub fn(usize) -> String);

fn job(mut fields: Value) -> String {
    fields.as_object_mut().unwrap().entry("command").or_insert("true".into());
    fields.to_string()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("n{number}")).collect()
}

fn x(length: usize) -> String {
    "x".repeat(length)
}

fn table(names: Vec<String>) -> Value {
    names.into_iter().map(|name| (name, "v")).collect()
}

#[rustfmt::skip]
pub const JOB_FILES: &[Case] = &[
    Case("bytes", MIB, "larger than 1MiB", |n| format!("command: a\n#{}", x(n - 12))),
    Case("name", 256, "at most 256 bytes", |n| job(json!({"name": x(n)}))),
    Case("labels", 32, "at most 32 labels", |n| job(json!({"labels": table(names(n))}))),
    Case("label's key", 63, "63", |n| job(json!({"labels": table(vec![x(n)])}))),
    Case("label's value", 256, "256", |n| job(json!({"labels": {"a": x(n)}}))),
    Case("subjobs", 256, "at most 256 subjobs", |n| job(json!({"subjobs": vec![json!({}); n]}))),
    Case("count", 1_000_000, "from 1 to 1000000", |n| job(json!({"count": n}))),
    Case("processes", 1_000_000, "at most 1000000 processes", |n| job(json!({"subjobs": [{}, {"count": n - 1}]}))),
    Case("nodes", 10_000, "from 1 to 10000", |n| job(json!({"nodes": n, "count": n}))),
    Case("cores", 4096, "from 1 to 4096", |n| job(json!({"cores": n}))),
    Case("gpus", 4096, "from 0 to 4096", |n| job(json!({"gpus": n}))),
    Case("argument", (128 << 10) - 1, "128KiB", |n| job(json!({"command": ["echo", x(n)]}))),
    Case("variable", (128 << 10) - 1, "128KiB", |n| job(json!({"env": {"A": x(n - 2)}}))),
    Case("walltime", 366, "from 1s to 366d", |n| job(json!({"walltime": format!("{n}d")}))),
    Case("retries", 100, "from 0 to 100", |n| job(json!({"retries": n}))),
    Case("tasks", 10_000_000, "1 to 10000000 tasks", |n| job(json!({"array": format!("1-{n}")}))),
    Case("mail", 8, "at most 8 addresses", |n| {
        job(json!({"mail": {"to": Vec::from_iter(names(n).iter().map(|it| format!("{it}@example.org")))}}))
    }),
    Case("ports", 64, "at most 64 `ports`", |n| job(json!({"ports": names(n)}))),
    Case("inputs", 4096, "at most 4096", |n| {
        job(json!({"inputs": Vec::from_iter(names(n).iter().map(|it| format!("site://north/{it}")))}))
    }),
    Case("outputs", 4096, "at most 4096", |n| job(json!({"outputs": names(n)}))),
    Case("path", 2048, "at most 2048 bytes", |n| job(json!({"outputs": ["a/".repeat(1000) + &x(n - 2000)]}))),
    Case("name in a path", 255, "a name in it 255", |n| job(json!({"outputs": [x(n)]}))),
    Case("URL", 8192, "1 to 8192 bytes", |n| {
        job(json!({"inputs": [{"from": format!("https://example.org/{}", x(n - 20)), "to": "a"}]}))
    }),
    Case("queue", 128, "up to 128 letters", |n| job(json!({"queue": x(n)}))),
    Case("native", 1024, "at most 1024 bytes", |n| job(json!({"native": [x(n)]}))),
    Case("attribute", 1024, "1 to 1024 bytes", |n| job(json!({"attributes": {"a": x(n)}}))),
    Case("step's name", 64, "64", |n| job(json!({"steps": [{"name": x(n)}]}))),
    Case("steps", 10_000, "at most 10000 steps", |n| {
        job(json!({"steps": Vec::from_iter(names(n).iter().map(|it| json!({"name": it})))}))
    }),
    Case("copies in subjobs", 10, "larger than 1MiB", |n| {
        job(json!({"env": {"A": x(100_000)}, "subjobs": vec![json!({}); n]}))
    }),
    Case("copies in steps", 20, "the steps pass 2MiB", |n| {
        job(json!({"env": {"A": x(100_000)}, "steps": Vec::from_iter(names(n).iter().map(|it| json!({"name": it})))}))
    }),
];

/// Each is far past its limit, or shaped to make a reader slow.
pub fn bombs() -> Vec<(String, &'static str)> {
    let level = |n: u32| format!("  l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(10));
    let aliases = format!("env:\n  l0: &l0 [a]\n{}", (1..30).map(level).collect::<String>());
    let merge = |n: u32| format!("  m{n}: &m{n} {{<<: [*m{0}, *m{0}]}}\n", n - 1);
    let merges = format!("env:\n  m0: &m0 {{a: b}}\n{}", (1..90).map(merge).collect::<String>());
    let steps = Vec::from_iter(names(10_000).iter().map(|it| json!({"name": it})));
    let (shared, own) = (names(50_000), vec!["own"; 50_000]);
    vec![
        (aliases, "its aliases make the file larger than 1MiB"),
        (merges, "its aliases make the file larger than 1MiB"),
        (format!("command: {}", "[".repeat(1_000_000)), "nested more than 16 levels"),
        (format!("command: {}", "{a: ".repeat(200_000)), "nested more than 16 levels"),
        ("- ".repeat(500_000), "nested more than 16 levels"),
        (job(json!({"env": {"A": x(100_000)}, "steps": steps})), "the steps pass 2MiB"),
        (job(json!({"inputs": shared, "subjobs": [{"inputs": own}]})), "at most 4096"),
    ]
}

#[rustfmt::skip]
const OTHERS: &[(&str, Case)] = &[
    ("job.rsl", Case("bytes", MIB, "larger than 1MiB", |n| format!("&(executable=a){}", " ".repeat(n - 15)))),
    ("job.rsl", Case("depth", 100, "100", |n| format!("{}executable=a{}", "&(".repeat(n), ")".repeat(n)))),
    ("job.rsl", Case("parts", 256, "1 to 256 parts", |n| format!("+{}", "(&(executable=a))".repeat(n)))),
    ("job.sh", Case("bytes", (128 << 10) - 1, "under 128KiB", |n| {
        format!("#!/bin/sh\n#SBATCH -n 1\ntrue\n{}", "\n".repeat(n - 28))
    })),
    ("table.csv", Case("columns", 1024, "at most 1024 columns", |n| format!("{}\n{}", names(n).join(","), "1,".repeat(n)))),
    ("table.csv", Case("value", 64 << 10, "larger than 64KiB", |n| format!("a\n{}", x(n)))),
    ("log.swf", Case("line", (64 << 10) - 1, "longer than 64 KiB", |n| format!("; {}\n{SWF}", x(n - 3)))),
    ("log.swf", Case("lines", 100_000, "100000 lines that are no jobs", |n| "\n".repeat(n - 1) + SWF)),
];

const SWF: &str = "; MaxProcs: 1\n1 0 0 1 1 -1 -1 1 1 -1 1 1 1 1 1 1 -1 -1\n";

fn command(file: &str) -> Vec<&str> {
    match file.rsplit_once('.').unwrap().1 {
        "csv" => vec!["check", "array.yaml"],
        "swf" | "gz" | "json" => vec!["simulate", file],
        "toml" => vec!["simulate", "log.swf", "--grid", file],
        _ => vec!["check", file],
    }
}

fn client(grid: &Grid) -> User {
    grid.user.save("array.yaml", "{command: a, array: {table: table.csv}}");
    grid.user.save("log.swf", SWF);
    capped(&grid.user, &CAPS)
}

#[track_caller]
fn refuses(user: &User, file: &str, words: &str) {
    let refusal = user.downbeat(&command(file));
    refusal.is_refused(words);
    assert!(refusal.stderr().len() < 16 << 10, "{words}: the refusal is a flood itself");
}

#[test]
fn each_limit_passes_what_is_at_it_and_refuses_one_more() {
    let grid = Grid::empty();
    let (user, job_files) = (client(&grid), JOB_FILES.iter().map(|case| ("job.yaml", case)));
    for (file, Case(what, most, words, make)) in
        job_files.chain(OTHERS.iter().map(|(file, it)| (*file, it)))
    {
        println!("{file}: {what}");
        user.save(file, make(*most));
        user.downbeat(&command(file)).exits(0);
        user.save(file, make(most + 1));
        refuses(&user, file, words);
    }
}

#[test]
fn bombs_are_refused_in_little_memory_and_time() {
    let grid = Grid::empty();
    let double = |n: u32| format!("(V{n} $(V{0})#$(V{0}))", n - 1);
    let variables: String = (1..60).map(double).collect();
    let others = [
        (
            "job.rsl",
            format!("&(rsl_substitution=(V0 a){variables})(executable=$(V59))"),
            "larger than 1MiB",
        ),
        ("job.rsl", "&(".repeat(500_000), "100"),
        ("job.rsl", format!("&(arguments={}", "(".repeat(1_000_000)), "100"),
        ("job.rsl", format!("&(arguments={}", "$(".repeat(500_000)), "100"),
        ("job.sh", "#!/bin/sh\n#SBATCH --array=0-4294967295\na".into(), "1 to 10000000 tasks"),
        (
            "job.sh",
            "#!/bin/sh\n#PBS -l nodes=4294967295:ppn=4294967295\na".into(),
            "must be from 1 to",
        ),
        ("table.csv", format!("a\n{}", ",".repeat(24 * MIB)), "at most 1024 columns"),
        ("flow.json", "[".repeat(MIB), "cannot read flow.json"),
        ("grid.toml", format!("sites = {}", "[".repeat(MIB)), "grid.toml"),
    ];
    let (user, job_files) = (client(&grid), bombs().into_iter());
    for (file, text, words) in
        job_files.map(|(text, words)| ("job.yaml", text, words)).chain(others)
    {
        println!("{file}: {text:.60}");
        user.save(file, text);
        refuses(&user, file, words);
    }
}

#[test]
fn files_without_end_are_refused() {
    let grid = Grid::empty();
    let user = client(&grid);
    let endless = [
        ("job.yaml", "larger than 1MiB"),
        ("zero.swf", "longer than 64 KiB"),
        ("grid.toml", "larger than 16MiB"),
    ];
    for (file, words) in endless {
        std::os::unix::fs::symlink("/dev/zero", user.home.join(file)).unwrap();
        refuses(&user, file, words);
    }
    for file in ["table.csv", "flow.json"] {
        fs::File::create(user.home.join(file)).unwrap().set_len(1 << 40).unwrap();
        refuses(&user, file, "larger than 256MiB");
    }
    // It unpacks to a gigabyte of empty lines.
    grid.user.sh("yes '' | head -c 1M | gzip > a; for _ in $(seq 10); do cat a a > b; mv b a; done; mv a log.gz").exits(0);
    refuses(&user, "log.gz", "100000 lines that are no jobs");

    let with = |name, file: &str| User { variables: vec![(name, file.into())], ..user.clone() };
    user.save("large", x(MIB + 1));
    grid.user.sh("chmod 600 large").exits(0);
    with("DOWNBEAT_PROFILE", "/dev/zero").downbeat(&["check", "array.yaml"]).is_refused("1MiB");
    assert_says(with("X509_USER_PROXY", "large").downbeat(&["status"]).stderr(), "1 MiB");
}

#[test]
fn a_pattern_that_is_too_deep_to_compile_stands_for_itself() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let pattern = format!("*{}a{}", "{a,/".repeat(250), "}/".repeat(250));
    let job = json!({"command": "touch a", "outputs": ["a", {"from": pattern, "optional": true}]});
    let job = grid.user.submit(job);
    job.succeeds();
    let client = block_on(grid.user.connect()).unwrap();
    let query = downbeat_api::FileQuery { scratch: false, path: Some(pattern.parse().unwrap()) };
    assert!(block_on(client.files(&job.id, &query)).unwrap().is_empty());
}
