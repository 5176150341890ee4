//! Grid-mapfiles, lists of subjects, signing policies, and subjects and groups with their patterns.

#![no_main]

use downbeat_identity::{
    Gridmap, Lease, SubjectList, fuzzing, group_matches, same_subject, subject_matches,
};
use downbeat_schemas::Subject;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (user, group): (Subject, _) = ("/O=Grid/CN=Ann".parse().unwrap(), "/cms/Role=production");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let _ = Gridmap::open(file.path()).map(|map| map.mapping(&user, &[group.into()]));
    let _ = SubjectList::open(file.path()).map(|list| list.contains(&user));
    fuzzing::signing_policy(bytes, &user);
    let text = &String::from_utf8_lossy(bytes);
    let _ = (subject_matches(text, &user), group_matches(text, group), Lease::parse(text));
    if let Ok(subject) = text.parse() {
        assert!(same_subject(&subject, &subject));
        let _ = (subject_matches("/O=*/CN=?*", &subject), Lease::new("pool", &subject));
    }
});
