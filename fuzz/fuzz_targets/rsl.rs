//! RSL.

#![no_main]

use downbeat_schemas::jobfile::Profile;
use downbeat_schemas::rsl;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = rsl::parse(text) {
        let printed = spec.to_string();
        assert_eq!(rsl::parse(&printed).map(|again| again.to_string()), Ok(printed));
    }
    // Few inputs are whole requests, so each is also tried as the rest of one.
    for request in [text, &format!("&(executable=a){text}")] {
        match rsl::draft(request, &Profile::default()) {
            Ok(draft) => assert_eq!(draft.description.validate(), Ok(())),
            Err(problem) => assert!(request.get(problem.span).is_some()),
        }
    }
});
