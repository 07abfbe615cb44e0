//! One HTTP/2 connection, as the service that tonic's clients call.
//!
//! It uses h2 itself. hyper would add a queue and two tasks to each connection, and a fleet keeps thousands.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream, stream::BoxStream};
use h2::{RecvStream, client::SendRequest};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;
use tower::BoxError;

/// How much of a snapshot may be on its way. It is a limit, and no buffer.
const WINDOW: u32 = 2 << 20;
const MAX_HEADERS: u32 = 16 << 10;

type Frames = StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>;

#[derive(Clone)]
pub struct Channel {
    send: SendRequest<Bytes>,
    pub token: Option<HeaderValue>,
}

impl Channel {
    /// The future drives the connection, and ends with it.
    pub async fn over(io: impl AsyncRead + AsyncWrite + Unpin) -> Result<(Self, impl Future<Output = ()>), BoxError> {
        let handshake = h2::client::Builder::new()
            .initial_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_header_list_size(MAX_HEADERS)
            .enable_push(false)
            .handshake(io);
        let (send, driver) = handshake.await.map_err(cause)?;
        Ok((Self { send, token: None }, driver.map(drop)))
    }

    /// Every request of ours is one small message.
    async fn exchange(self, request: Request<Body>) -> Result<Response<Frames>, BoxError> {
        let (mut head, body) = request.into_parts();
        // Without this, a call to a member that has no leader waits for one. Status must answer regardless.
        if !head.uri.path().ends_with("/Status") {
            head.headers.insert("hasleader", HeaderValue::from_static("true"));
        }
        if let Some(token) = self.token {
            head.headers.insert("token", token);
        }
        // A copy, so that tonic's 8 KiB buffer is not held while the message waits to be written.
        let message = Bytes::copy_from_slice(&body.collect().await?.to_bytes());
        let mut send = self.send.ready().await.map_err(cause)?;
        let (reply, mut stream) = send.send_request(Request::from_parts(head, ()), false).map_err(cause)?;
        stream.send_data(message, true).map_err(cause)?;
        Ok(reply.await.map_err(cause)?.map(frames))
    }
}

fn frames(body: RecvStream) -> Frames {
    let next = |body: Option<RecvStream>| async {
        let mut body = body?;
        Some(match body.data().await {
            Some(Ok(data)) => {
                (body.flow_control().release_capacity(data.len()).map(|()| Frame::data(data)), Some(body))
            }
            Some(Err(error)) => (Err(error), None),
            None => (body.trailers().await.transpose()?.map(Frame::trailers), None),
        })
    };
    StreamBody::new(stream::unfold(Some(body), next).fuse().map(|frame| frame.map_err(cause)).boxed())
}

/// h2's errors do not name an I/O error as their source.
fn cause(error: h2::Error) -> BoxError {
    if error.is_io() { error.into_io().map_or("I/O failed".into(), Into::into) } else { error.into() }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Frames>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().exchange(request).boxed()
    }
}
