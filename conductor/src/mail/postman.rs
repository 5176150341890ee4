//! Sends what is in the outbox, and tries again where that may help.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use downbeat_schemas::{Moment, Span};
use downbeat_store::{Change, Store, StoreError};
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::{AsyncTransport, Message};
use tokio::time::{sleep, timeout};

use super::PostOffice;
use super::letter::Letter;

const FIRST_PAUSE: Span = Span::from_secs(1);
const LONGEST_PAUSE: Span = Span::from_hours(1);
const GIVE_UP_AFTER: Span = Span::from_hours(4 * 24);
/// For a whole conversation, since a server may fall silent at any point.
const PATIENCE: Span = Span::from_minutes(2);

enum Undelivered {
    Refused(String),
    Retry(String),
}

impl PostOffice {
    pub(crate) async fn keep_sending(self: Arc<Self>, store: Store) {
        loop {
            if let Err(error) = self.send_next(&store).await {
                tracing::error!(%error, "cannot use the outbox");
                sleep(PATIENCE.duration()).await;
            }
        }
    }

    async fn send_next(&self, store: &Store) -> Result<(), StoreError> {
        let letter = match store.next_letter::<Letter>().await? {
            Some((due, letter)) if due <= Moment::now() => letter,
            later => {
                let pause = later.map_or(LONGEST_PAUSE, |(due, _)| due - Moment::now());
                let _ = timeout(pause.duration(), self.bell.notified()).await;
                return Ok(());
            }
        };
        let sent = self.send(&letter).await;
        let (Letter { name, to, written, .. }, now) = (letter, Moment::now());
        let due = match sent {
            Ok(()) => {
                tracing::info!(letter = name, %to, "mailed");
                None
            }
            Err(Undelivered::Retry(why)) if now - written < GIVE_UP_AFTER => {
                tracing::warn!(letter = name, %to, why, "cannot mail yet");
                Some(now + ((now - written) / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE))
            }
            Err(Undelivered::Retry(why) | Undelivered::Refused(why)) => {
                tracing::error!(letter = name, %to, why, "gave up a mail");
                None
            }
        };
        store.insist(&[Change::LetterTried { name, due }]).await
    }

    async fn send(&self, letter: &Letter) -> Result<(), Undelivered> {
        let unfit = |error: &dyn std::fmt::Display| Undelivered::Refused(error.to_string());
        let to: Mailbox = letter.to.as_str().parse().map_err(|error| unfit(&error))?;
        // So that nobody's absence notice answers it.
        let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
        let message = Message::builder()
            .from(self.from.clone())
            .to(to)
            .subject(&letter.subject)
            .date(UNIX_EPOCH + (letter.written - Moment::EPOCH).duration())
            .message_id(Some(format!("<{}@{}>", letter.name, self.from.email.domain())))
            .raw_header(HeaderValue::new(automatic, "auto-generated".into()))
            .header(ContentType::TEXT_PLAIN)
            .body(letter.text.clone())
            .map_err(|error| unfit(&error))?;
        // A refusal of our log-in (53x) is the admin's to mend, and says nothing of the letter.
        let is_of_login =
            |code: lettre::transport::smtp::response::Code| u16::from(code) / 10 == 53;
        match timeout(PATIENCE.duration(), self.transport.send(message)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.is_permanent() && !error.status().is_some_and(is_of_login) => {
                Err(unfit(&error))
            }
            Ok(Err(error)) => Err(Undelivered::Retry(error.to_string())),
            Err(_) => Err(Undelivered::Retry("the mail server does not answer".into())),
        }
    }
}
