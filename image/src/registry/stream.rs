//! Sending a large body. reqwest's blocking client hands one to another thread 8 KiB at a time,
//! which makes a push on a fast link slow.

use std::io::Read;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use reqwest::blocking::Response;
use reqwest::{ClientBuilder, ResponseBuilderExt};

use super::locked;
use super::request::Request;
use crate::{BlobReader, Error, Result};

const PIECE: u64 = 1 << 18;
/// An upload is answered with nothing, or with a short error.
const MAX_ANSWER: usize = 1 << 16;

#[derive(Default)]
pub(super) struct BodyState {
    pub(super) read: AtomicU64,
    /// The body's own failure, which must not be taken for the network's.
    pub(super) failure: Mutex<Option<Error>>,
}

struct Body {
    content: Mutex<BlobReader>,
    left: u64,
    state: Arc<BodyState>,
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    /// It may block, as its thread has nothing else to do.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut task::Context,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        let mut piece = vec![0; self.left.min(PIECE) as usize];
        if let Err(error) = locked(&self.content).read_exact(&mut piece).map_err(Error::from) {
            *locked(&self.state.failure) = Some(error.clone());
            return Poll::Ready(Some(Err(error)));
        }
        self.left -= piece.len() as u64;
        self.state.read.fetch_add(piece.len() as u64, Ordering::Relaxed);
        Poll::Ready(Some(Ok(Frame::data(piece.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}

/// Gives what sends `request` with `size` bytes of `content`, on the thread that calls it.
pub(super) fn prepare(
    client: ClientBuilder,
    request: &Request,
    content: BlobReader,
    size: u64,
    state: Arc<BodyState>,
) -> Result<impl FnOnce() -> reqwest::Result<Response> + use<>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Request { method, url, headers, .. } = request.clone();
    let body = reqwest::Body::wrap(Body { content: content.into(), left: size, state });
    Ok(move || {
        runtime.block_on(async {
            let mut response = client
                .build()?
                .request(method, url.clone())
                .headers(headers)
                .body(body)
                .send()
                .await?;
            let mut text = Vec::new();
            while let Some(piece) = response.chunk().await?.filter(|_| text.len() < MAX_ANSWER) {
                text.extend(piece);
            }
            let mut answer = http::Response::builder().url(url).body(text).unwrap_or_default();
            (*answer.status_mut(), *answer.headers_mut()) =
                (response.status(), response.headers().clone());
            Ok(answer.into())
        })
    })
}
