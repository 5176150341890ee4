//! Job files, profiles and single subjobs.

#![no_main]

use downbeat_schemas::Moment;
use downbeat_schemas::jobfile::{self, Clock, Profile};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (none, clock) = (Profile::default(), Clock::utc(Moment::from_secs(1_900_000_000)));
    if let Ok(profile) = Profile::read(text) {
        let _ = jobfile::draft("command: a", &profile, &clock);
    }
    let _ = jobfile::subjob(text, &none, "main");
    // Few inputs are whole jobs, so each is also tried as the rest of one.
    for file in [text, &format!("command: a\n{text}")] {
        match jobfile::draft(file, &none, &clock) {
            Ok(draft) => {
                assert_eq!(draft.description.validate(), Ok(()));
                let again = jobfile::draft(&jobfile::to_yaml(&draft).unwrap(), &none, &clock);
                assert_eq!(again.unwrap().description, draft.description);
            }
            Err(problem) => assert!(file.get(problem.span).is_some()),
        }
    }
});
