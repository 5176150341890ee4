use std::fs;

use downbeat_identity::{
    Gridmap, Lease, Mapping, Pools, SubjectList, same_subject, subject_matches,
};
use tempfile::TempDir;

use crate::grid::{name, refused};

/// The manual's example under this fence.
fn example(language: &str) -> &'static str {
    let manual = include_str!("../../../docs/identity.md");
    manual.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn a_gridmap_follows_its_file() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("grid-mapfile");
    let text = example("grid-mapfile").replacen('\n', "\r", 1).replace('\n', "\r\n");
    fs::write(&path, format!("\u{feff}{text}")).unwrap();
    let gridmap = Gridmap::open(&path).unwrap();
    let member = |subject, groups: &[&str]| {
        let groups: Vec<_> = groups.iter().map(|it| it.to_string()).collect();
        gridmap.mapping(&name(subject), &groups).map(|mapping| match mapping {
            Mapping::Account(name) => name,
            Mapping::Pool(name) => format!("pool {name}"),
        })
    };
    let account = |subject| member(subject, &[]);
    assert_eq!(member("/CN=A", &["/other", "/cms/Role=production", "/cms"]).unwrap(), "cmsprod");
    assert_eq!(member("/CN=A", &["/cms/higgs", "/cms/Role=production"]).unwrap(), "pool cms");
    assert_eq!(member("/O=Grid/CN=Café Robot", &["/cms"]).unwrap(), "robot");
    assert_eq!(account("/iss=https://iam.example.org/sub=Ann").unwrap(), "ann");
    refused(account("/iss=https://iam.example.org/sub=ann"), "not mapped");
    assert_eq!(account("/o=grid/CN=user one/emailAddress=one@example.org").unwrap(), "one");
    assert_eq!(account("/O=Grid/CN=Café Robot").unwrap(), "robot");
    refused(account("/CN=A"), "not mapped");
    for next in ["aa", "bb", "cc"] {
        fs::write(&path, format!("/CN=A {next}\n/CN=B .pool")).unwrap();
        assert_eq!(account("/CN=A").unwrap(), next);
    }
    assert_eq!(account("/CN=B").unwrap(), "pool pool");
    fs::write(&path, "\n/CN=A B dd").unwrap();
    assert_eq!(account("/CN=A").unwrap(), "cc");
    assert!(Gridmap::open(&path).err().unwrap().to_string().contains("grid-mapfile, line 2"));
    fs::remove_file(&path).unwrap();
    refused(account("/CN=A"), "not mapped");
}

#[test]
fn a_bad_line_lifts_no_ban_and_holds_none_back() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("bans");
    let bans = SubjectList::open(&path).unwrap();
    let banned =
        || ["One", "Two", "Three"].map(|n| bans.contains(&name(&format!("/O=Grid/CN=User {n}"))));
    assert_eq!(banned(), [false; 3]);
    fs::write(&path, "oops\n/O=Grid/CN=User Three").unwrap();
    assert_eq!(banned(), [false, false, true]);
    fs::write(&path, example("bans")).unwrap();
    assert_eq!(banned(), [true, true, false]);
    fs::write(&path, "\"/O=Grid/CN=User One\n/O=Grid/CN=User Three").unwrap();
    assert_eq!(banned(), [true; 3]);
    assert!(SubjectList::open(&path).err().unwrap().to_string().contains("bans, line 1"));
}

#[test]
fn no_pool_account_is_leased_twice() {
    let dir = TempDir::new().unwrap();
    let accounts: Vec<_> = (1..=8).map(|n| format!("cms{n:03}")).collect();
    for account in accounts.iter().map(String::as_str).chain(["cmsprd001"]) {
        fs::write(dir.path().join(account), "").unwrap();
    }
    let pools = Pools::at(dir.path());
    let lease = |pool, user: usize| Lease::new(pool, &name(&format!("/O=Grid/CN=User {user}")));
    // Twelve users ask for eight accounts, each of them twice at once.
    let granted: Vec<_> = std::thread::scope(|threads| {
        let (pools, lease) = (&pools, &lease);
        let ask = |n: usize| threads.spawn(move || pools.take(&lease("cms", n / 2)).unwrap());
        (0..24).map(ask).collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert!(granted.chunks(2).all(|twice| twice[0] == twice[1]));
    let mut leased: Vec<_> = granted.iter().step_by(2).flatten().cloned().collect();
    leased.sort();
    assert_eq!(leased, accounts);

    let user = granted.iter().position(Option::is_some).unwrap() / 2;
    assert_eq!(pools.take(&lease("cmsprd", user)).unwrap().unwrap(), "cmsprd001");
    assert_eq!(pools.find(&lease("cms", user)).unwrap(), granted[2 * user]);
    let link = dir.path().join(format!("%2fo%3dgrid%2fcn%3duser%20{user}"));
    fs::hard_link(link, dir.path().join("%2fcn%3drival")).unwrap();
    assert_eq!(pools.find(&lease("cms", user)).unwrap(), None);
    assert!(["cms/cms001", "cms/%2f/../x", "cms"].iter().all(|it| Lease::parse(it).is_none()));
}

#[test]
fn no_spelling_makes_a_tokens_subject_lose_its_case() {
    let claimed = name("/ISS=https://a.org/sub=ann");
    assert!(!subject_matches("/iss=https://a.org/sub=Ann", &claimed));
    assert!(!same_subject(&claimed, &name("/iss=https://a.org/sub=ann")));
}
