//! Accepts connections, with timeouts. Axum's own loop would wait for ever for a request's head.

use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tower_http::timeout::RequestBodyTimeoutLayer;

/// For a request's head, and for each piece of its body. It also ends an idle connection, so it
/// exceeds the minute for which proxies keep one, and after which a collector delivers again.
pub const READ_TIMEOUT: Duration = Duration::from_secs(75);

/// Serves until `stop`, and then until the requests under way have been answered.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    read_timeout: Duration,
    stop: impl Future<Output = ()>,
) {
    let service =
        TowerToHyperService::new(router.layer(RequestBodyTimeoutLayer::new(read_timeout)));
    let closing = watch::Sender::new(());
    let mut stop = std::pin::pin!(stop);
    loop {
        let (stream, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        // Without this, a reply that is written in two parts waits 40 ms for the first one's
        // acknowledgement.
        _ = stream.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(read_timeout)
            .serve_connection(TokioIo::new(stream), service.clone());
        let mut closing = closing.subscribe();
        tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection);
            tokio::select! {
                _ = connection.as_mut() => return,
                _ = closing.changed() => connection.as_mut().graceful_shutdown(),
            }
            _ = connection.await;
        });
    }
    drop(listener);
    closing.send_replace(());
    // Each connection has a receiver, so this waits for the last of them.
    closing.closed().await;
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_request_that_stalls_or_is_malformed_loses_its_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let echo = Router::new().fallback(async |body: String| body);
        tokio::spawn(serve(listener, echo, Duration::from_millis(300), std::future::pending()));
        let head = "POST / HTTP/1.1\r\nContent-Length: 4\r\n";
        for (sent, status) in [
            (head.into(), None),
            (format!("{head}\r\nha"), Some("400")),
            ("\0\r\n\r\n".into(), Some("400")),
            (format!("{head}\r\nhalo"), Some("200")),
        ] {
            let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
            let mut reply = String::new();
            stream.write_all(sent.as_bytes()).await.unwrap();
            stream.read_to_string(&mut reply).await.unwrap();
            assert_eq!(reply.split(' ').nth(1), status, "{sent}");
        }
    }
}
