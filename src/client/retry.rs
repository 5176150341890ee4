//! Asking again, while a server is away.

use std::fmt;
use std::time::Duration;

use downbeat_api::ApiError;
use downbeat_schemas::Span;
use tokio::time::Instant;

/// Long enough for a server to restart.
pub const PERSISTENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Long enough for a tool that renews credentials on a timer.
const UNATTENDED_LAPSE: Span = Span::from_minutes(5);

/// Pauses that double.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn is_fresh(&self) -> bool {
        self.0.is_zero()
    }

    pub async fn pause(&mut self) {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(self.0).await;
    }
}

/// The wait for a new proxy or token. A script that nobody watches must come to an end.
pub struct Lapse {
    until: Option<Instant>,
}

impl Lapse {
    pub fn begin(is_watched: bool) -> Self {
        Self { until: (!is_watched).then(|| Instant::now() + UNATTENDED_LAPSE.duration()) }
    }

    pub fn is_hopeless(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() >= until)
    }
}

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.until {
            Some(_) => write!(f, "if that is mended within {UNATTENDED_LAPSE}"),
            None => f.write_str("once that is mended"),
        }
    }
}

/// Repeats a call that is harmless to repeat, until it is answered or time is up. Once a try's
/// outcome was unknown, a later failure to reach the server does not make it known.
pub async fn persist<T>(call: impl AsyncFn() -> Result<T, ApiError>) -> Result<T, ApiError> {
    let (began, mut backoff, mut in_doubt) = (Instant::now(), Backoff::default(), false);
    loop {
        match call().await {
            Err(error) if !error.is_refusal() => {
                in_doubt |= matches!(error, ApiError::Unknown(_));
                if began.elapsed() > PERSISTENCE {
                    return Err(if in_doubt {
                        ApiError::Unknown(error.to_string())
                    } else {
                        error
                    });
                }
                backoff.pause().await;
            }
            // The server turned the caller away without looking at the job.
            Err(ApiError::Untrusted(why)) if in_doubt => return Err(ApiError::Unknown(why)),
            answer => return answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Answers in turn, and then finds the server away for good.
    async fn after(answers: &[Result<(), ApiError>]) -> Result<(), ApiError> {
        let answers = RefCell::new(answers.iter().cloned());
        persist(async || answers.borrow_mut().next().unwrap_or(Err(ApiError::Retry("away".into()))))
            .await
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_watched_command_waits_for_ever_for_a_new_credential() {
        let lapses = [false, true].map(Lapse::begin);
        tokio::time::advance(UNATTENDED_LAPSE.duration() / 2).await;
        assert_eq!(lapses.each_ref().map(Lapse::is_hopeless), [false, false]);
        tokio::time::advance(UNATTENDED_LAPSE.duration()).await;
        assert_eq!(lapses.each_ref().map(Lapse::is_hopeless), [true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_answer_ends_the_doubt() {
        let (cut, no) = (Err(ApiError::Unknown("cut".into())), Err(ApiError::Invalid("no".into())));
        assert_eq!(after(&[cut.clone(), Ok(())]).await, Ok(()));
        assert_eq!(after(&[no.clone(), Ok(())]).await, no);
        assert_eq!(after(&[]).await, Err(ApiError::Retry("away".into())));
        assert_eq!(after(&[cut]).await, Err(ApiError::Unknown("away".into())));
    }
}
