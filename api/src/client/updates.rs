//! Reads the stream of a job's updates.

use bytes::BytesMut;
use downbeat_schemas::{Update, limits};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::{Client, PATIENCE, unanswered};
use crate::ApiError;
use crate::dial::Requester;

/// The updates of one job, as [`Follow`](crate::Follow) describes them.
pub struct Updates {
    body: Incoming,
    unread: BytesMut,
    /// Where the connection goes back to, once the stream is read to its end.
    home: Option<(Client, Requester)>,
}

impl Updates {
    pub(super) fn new(body: Incoming, client: Client, requester: Requester) -> Self {
        Self { body, unread: BytesMut::new(), home: Some((client, requester)) }
    }

    /// `None` at the stream's end; an error if the connection broke first. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Update>, ApiError> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = self.unread.split_to(end + 1);
                if end > 0 {
                    return serde_json::from_slice(&line).map_err(unanswered);
                }
                continue;
            }
            if self.unread.len() as u64 > limits::MESSAGE.bytes() {
                return Err(unanswered("a line is too long"));
            }
            let Some((client, _)) = &self.home else { return Ok(None) };
            let frame = client.unless_stalled(timeout(PATIENCE, self.body.frame())).await?;
            let Some(frame) = frame.map_err(unanswered)? else {
                if let Some((client, requester)) = self.home.take() {
                    client.keep(requester);
                }
                return Ok(None);
            };
            self.unread
                .extend_from_slice(frame.map_err(unanswered)?.data_ref().map_or(&[], |it| it));
        }
    }
}
