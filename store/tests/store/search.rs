//! Every kind of search finds what a plain filter over all jobs would.

use downbeat_schemas::{JobState, Labels, Moment, Subject};
use downbeat_store::{Change, Database, JobRow, Record, Search, Tag, TagRow};

crate::databases::on_both!(each_combination_of_filters_agrees_with_a_scan);

const JOBS: i64 = 120;
const STATES: [JobState; 4] =
    [JobState::Waiting, JobState::Running, JobState::Done, JobState::Failed];

fn state(number: i64) -> JobState {
    STATES[number as usize % 4]
}

fn tags(name: Option<i64>, label: Option<i64>) -> Vec<Tag> {
    let labels: Labels = label.iter().map(|it| ("batch".into(), (it % 5).to_string())).collect();
    Tag::all(name.map(|it| (it % 3).to_string()).as_deref(), &labels)
}

fn rows(owner: &Subject, number: i64, state: JobState) -> impl Iterator<Item = Change> {
    let (submitted, ticket) =
        (Moment::from_secs(number), format!("ticket-{}-{number}", owner.as_str().len()));
    let job = Change::Job(JobRow {
        ticket: ticket.parse().unwrap(),
        owner: owner.clone(),
        id: ticket.parse().unwrap(),
        submitted,
        state,
        changed: 0,
        settled: state.is_final() && number % 8 < 4,
        revision: 1,
        record: Record::of(&number).unwrap(),
    });
    let tag = move |tag| Change::Tag(TagRow { owner: owner.clone(), submitted, state, tag });
    tags(Some(number), Some(number)).into_iter().map(tag).chain([job])
}

async fn each_combination_of_filters_agrees_with_a_scan(database: Database) {
    let store = crate::open(&database).await;
    let owners: [Subject; 2] = ["/CN=User", "/CN=Another"].map(|it| it.parse().unwrap());
    for owner in &owners {
        let lives = (1..=JOBS).flat_map(|it| [(it, JobState::Waiting), (it, state(it))]);
        let changes: Vec<_> =
            lives.flat_map(|(number, state)| rows(owner, number, state)).collect();
        store.commit(&changes).await.unwrap();
    }
    for choices in 0..32 {
        let chosen = |bit: u32, value: i64| (choices >> bit & 1 == 1).then_some(value);
        let (name, label, since, before) =
            (chosen(0, 1), chosen(1, 2), chosen(2, 7), chosen(3, 97));
        let only_active = chosen(4, 0).is_some();
        for wanted in STATES.map(Some).into_iter().chain([None]) {
            let search = Search {
                only_active,
                state: wanted,
                tags: tags(name, label),
                since: since.map(Moment::from_secs),
                before: before.map(Moment::from_secs),
                limit: 20,
            };
            let scan = (since.unwrap_or(1)..before.unwrap_or(JOBS + 1)).rev().filter(|job| {
                name.is_none_or(|it| job % 3 == it)
                    && label.is_none_or(|it| job % 5 == it)
                    && wanted.is_none_or(|it| state(*job) == it)
                    && !(only_active && state(*job).is_final())
            });
            let found: Vec<i64> = store.search(&owners[0], &search).await.unwrap();
            assert_eq!(found, scan.take(20).collect::<Vec<_>>(), "{choices:05b} {wanted:?}");
        }
    }
}
