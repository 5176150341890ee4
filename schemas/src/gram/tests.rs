use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn post(target: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    let head = format!("Host: north\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {length}");
    format!("POST {target} HTTP/1.1\r\n{head}\r\n\r\n{body}").into()
}

#[test]
fn a_submission_reads_as_globusrun_sends_it() {
    let body = "protocol-version: 2\r\njob-state-mask: 1048575\r\n\
                callback-url: https://localhost:21947/\r\nrsl: \"&(\\\"a\\\" = \\\"\\\\\r\n\\\" )\"\r\n\0";
    let (post, _) = Post::split(&post("/jobmanager", body)).unwrap().unwrap();
    assert_eq!((&*post.target, &*post.host), ("/jobmanager", "north"));
    let message = Message::parse(&post.body).unwrap();
    assert_eq!(message.get("rsl"), Some("&(\"a\" = \"\\\r\n\" )"));
    assert!(Callback::of(&message).unwrap().wants(State::StageOut));
}

#[test]
fn queries_are_read_or_refused_by_code() {
    let callback = Callback { url: "https://a:1/".into(), mask: u32::MAX };
    for (line, query) in [
        ("\"status\"", Ok(Query::Status)),
        ("register -1 https://a:1/", Ok(Query::Register(callback))),
        ("\"signal 5 commit\"", Ok(Query::CommitStart)),
        ("\"signal 8 12 -1\"", Ok(Query::CheckSizes([Some(12), None]))),
        ("\"signal 6 soon\"", Err(Code::BAD_MESSAGE)),
        ("\"signal 4 1\"", Err(Code::UNKNOWN_SIGNAL)),
        ("\"dance\"", Err(Code::UNKNOWN_QUERY)),
    ] {
        let message = Message::parse(format!("protocol-version: 2\r\n{line}\r\n\0").as_bytes());
        assert_eq!(Query::of(&message.unwrap()), query, "{line}");
    }
    assert_eq!(Query::of(&Message::default().with("", "status")), Err(Code::VERSION_MISMATCH));
}

#[test]
fn too_much_is_refused_before_it_has_come() {
    assert!(Post::split(&[b'P'; 5000]).is_err());
    assert!(Post::split(&post("/", &"x".repeat(70_000))[..200]).is_err());
    assert!(split_token(&[0, 2, 0, 0]).is_err());
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(2119),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn lengths_go_and_records_stay_however_they_arrive(
        flights in vec((any::<bool>(), vec((20..=26_u8, vec(any::<u8>(), 0..300)), 0..3)), 0..6),
        at_once in 1..400_usize,
    ) {
        let (mut sent, mut records) = (vec![], vec![]);
        for (is_framed, flight) in flights {
            let record = |(kind, body): (u8, Vec<u8>)| {
                [&[kind, 3, 3][..], &(body.len() as u16).to_be_bytes(), &body].concat()
            };
            let flight: Vec<u8> = flight.into_iter().flat_map(record).collect();
            if is_framed {
                sent.extend((flight.len() as u32).to_be_bytes());
            }
            sent.extend(&flight);
            records.extend(flight);
        }
        let (mut unframer, mut got) = (Unframer::default(), vec![]);
        for piece in sent.chunks_mut(at_once) {
            let kept = unframer.strip(piece);
            got.extend_from_slice(&piece[..kept]);
        }
        prop_assert_eq!(got, records);
    }

    #[test]
    fn a_message_reads_back_and_only_once_it_is_whole(
        lines in vec(("[a-z-]{0,6}", "[ -~\r\né]{0,20}"), 0..5),
        cut in any::<prop::sample::Index>(),
    ) {
        let message = lines.iter().fold(Message::default(), |it, (name, value)| it.with(name, value));
        let bytes = post("ping/jobmanager", &message.to_string());
        prop_assert_eq!(Post::split(&bytes[..cut.index(bytes.len())]), Ok(None));
        let (post, used) = Post::split(&[&bytes[..], b"more"].concat()).unwrap().unwrap();
        prop_assert_eq!((Message::parse(&post.body), used), (Ok(message), bytes.len()));
    }

    #[test]
    fn no_piece_is_longer_than_what_came(bytes in vec(prop::sample::select(&b"\0\x01\x30\x81\x82"[..]), 0..300)) {
        for split in [split_certificate(&bytes), split_token(&bytes)] {
            prop_assert!(split.ok().flatten().is_none_or(|(_, used)| used <= bytes.len()));
        }
    }
}
