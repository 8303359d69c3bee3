//! The HTTP endpoints.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::status::Snapshot;
use super::{Monitor, inert_json, metrics};
use crate::model::text::printable;

const TEXT: &str = "text/plain; charset=utf-8";
/// With the next, keeps idle or slow clients from using up the descriptors that copying needs.
const MAX_CONNECTIONS: usize = 256;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;

type Reply = Response<Full<Bytes>>;

impl Monitor {
    /// Never returns. A probe is answered at once, so when there is no room the oldest connection
    /// is an idle one, and makes way.
    pub async fn serve(self, listener: TcpListener) {
        let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
        loop {
            let accepted = listener.accept().await;
            open.retain(|task| !task.is_finished());
            if (accepted.is_err() || open.len() >= MAX_CONNECTIONS)
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                // Its descriptor is free once it has ended.
                let _ = oldest.await;
            }
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) => {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let monitor = self.clone();
            let service = service_fn(move |request| {
                let reply = monitor.answer(request.method(), request.uri().path());
                std::future::ready(Ok::<_, Infallible>(reply))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(socket), service);
            open.push_back(tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection)));
        }
    }

    fn answer(&self, method: &Method, path: &str) -> Reply {
        if method != Method::GET && method != Method::HEAD {
            let mut reply = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n");
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return reply;
        }
        match path {
            "/healthz" => self.probe(|connector| connector.why_unhealthy(Instant::now())),
            "/readyz" => self.probe(Snapshot::why_not_ready),
            "/status" => {
                let (all, reloads) = (Snapshot::of_all(self), self.reloads.lock().clone());
                let status = json!({
                    "version": env!("CARGO_PKG_VERSION"),
                    "healthy": all.iter().all(|it| it.why_unhealthy(Instant::now()).is_none()),
                    "ready": all.iter().all(|it| it.why_not_ready().is_none()),
                    "reloads": reloads.count,
                    "reloadErrors": reloads.mistakes,
                    "connectors": all.iter().map(Snapshot::to_json).collect::<Vec<_>>(),
                });
                reply(StatusCode::OK, "application/json", inert_json(&format!("{status:#}\n")))
            }
            "/metrics" => match metrics::render(self) {
                Ok(text) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text),
                Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
            },
            _ => reply(StatusCode::NOT_FOUND, TEXT, "try /healthz, /readyz, /status or /metrics\n"),
        }
    }

    fn probe(&self, fault: impl Fn(&Snapshot) -> Option<String>) -> Reply {
        let line = |it: &Snapshot| {
            Some(format!("{}: {}\n", printable(&it.connector.name), printable(&fault(it)?)))
        };
        let faults: String = Snapshot::of_all(self).iter().filter_map(line).collect();
        if faults.is_empty() {
            reply(StatusCode::OK, TEXT, "ok\n")
        } else {
            reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, faults)
        }
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
