//! Helpers that run `slicebook-collector` with a fake NVML and kubelet, and query its database.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Response};
use bytes::Bytes;
use serde_json::{Value, json};
pub use slicebook_collector::clock::host_time as now;
use sqlx::Connection;
use tokio::runtime::Runtime;

use crate::program::{Home, Server};

pub const TOKEN: &str = "synthetic-token-of-the-lab";
/// The server's option that makes it know [`TOKEN`].
pub const KNOWS_TOKEN: &str = "--collector-tokens lab=synthetic-token-of-the-lab";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A file that lies beside `slicebook`.
pub fn built(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_slicebook")).with_file_name(name);
    assert!(path.exists(), "{name} is not built. tests/run builds it");
    path
}

/// Serves on loopback until the tests end. Returns its URL.
pub fn listen(routes: Router) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async {
        axum::serve(
            axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true)),
            routes,
        )
        .await
    });
    url
}

impl Home {
    pub fn collector(&self, arguments: &str, server: &str) -> Command {
        let mut command = self.program(built("slicebook-collector"), arguments);
        command.env("SLICEBOOK_SERVER", server).env("SLICEBOOK_TOKEN", TOKEN);
        command
    }

    /// With every source inside this folder, or absent.
    pub fn node_collector(&self, arguments: &str, server: &str) -> Command {
        let mut command = self.collector(arguments, server);
        // The collector finds it as it would NVIDIA's.
        if !self.path("libnvidia-ml.so.1").exists() {
            std::fs::copy(built("libslicebook_test_nvml.so"), self.path("libnvidia-ml.so.1"))
                .unwrap();
        }
        command
            .env("LD_LIBRARY_PATH", self.path(""))
            .env("SLICEBOOK_TEST_NVML", self.path("machine.json"));
        command
            .env("SLICEBOOK_KUBELET_SOCKET", self.path("kubelet/kubelet.sock"))
            .env("SLICEBOOK_PROC", self.path("proc"));
        command.env("SLICEBOOK_NODE", "n1");
        command
    }

    pub fn set_machine(&self, machine: &Value) {
        std::fs::rename(self.write("machine.new", machine.to_string()), self.path("machine.json"))
            .unwrap();
    }

    /// Serves `List` with whatever the returned value holds. Called again, it is a restarted
    /// kubelet.
    pub fn kubelet(&self, listing: Vec<u8>) -> Arc<Mutex<Vec<u8>>> {
        let socket = self.path("kubelet/kubelet.sock");
        let listing = Arc::new(Mutex::new(listing));
        std::fs::create_dir_all(self.path("kubelet")).unwrap();
        _ = std::fs::remove_file(&socket);
        let listener = RUNTIME.block_on(async { tokio::net::UnixListener::bind(socket) }).unwrap();
        let current = listing.clone();
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let message = current.lock().unwrap().clone();
                tokio::spawn(answer_grpc(stream, message));
            }
        });
        listing
    }
}

async fn answer_grpc(stream: tokio::net::UnixStream, message: Vec<u8>) -> Result<(), h2::Error> {
    let mut connection = h2::server::handshake(stream).await?;
    let mut requests = Vec::new();
    while let Some((request, mut reply)) = connection.accept().await.transpose()? {
        assert_eq!(request.uri().path(), "/v1.PodResourcesLister/List");
        let head = Response::builder().header("content-type", "application/grpc").body(());
        let mut body = reply.send_response(head.unwrap(), false)?;
        // A gRPC frame: not compressed, the length, and the message.
        let mut frame = vec![0];
        frame.extend((message.len() as u32).to_be_bytes());
        frame.extend(&message);
        body.send_data(Bytes::from(frame), false)?;
        body.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]))?;
        requests.push(request);
    }
    Ok(())
}

pub fn varint(number: u64) -> Vec<u8> {
    if number < 128 {
        vec![number as u8]
    } else {
        [vec![number as u8 | 128], varint(number >> 7)].concat()
    }
}

/// A length-delimited protobuf field, written by hand so that the collector's own definitions are
/// put to the test.
pub fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(content.as_ref().len() as u64), content.as_ref()].concat()
}

/// A pod whose one container has these fields beside its name.
pub fn pod_resources(namespace: &str, name: &str, container: &[Vec<u8>]) -> Vec<u8> {
    let container = [field(1, "main"), container.concat()].concat();
    let pod = [field(1, name), field(2, namespace), field(3, container)].concat();
    field(1, pod)
}

pub fn granted(resource: &str, id: &str) -> Vec<u8> {
    field(2, [field(1, resource), field(2, id)].concat())
}

/// A GPU for the test library, with MIG off.
pub fn nvml_gpu(name: &str, minor: u32) -> Value {
    json!({
        "name": name, "uuid": format!("GPU-{minor}"), "minor": minor,
        "total_mib": 81920, "used_mib": 1024, "utilisation": 40, "watts": 200,
    })
}

/// A MIG instance for the test library.
pub fn instance(index: u32, id: u32, profile: &str, start: u32) -> Value {
    json!({
        "index": index, "id": id, "uuid": format!("MIG-{id}-{index}"), "profile": profile,
        "start": start, "size": 1, "total_mib": 9984, "used_mib": 100 * id,
    })
}

/// Sets the fields of `changes` in an object.
pub fn with(mut value: Value, changes: Value) -> Value {
    value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    value
}

impl Server {
    /// The last ten minutes of a node in the cluster `lab`.
    pub fn usage(&self, node: &str) -> Value {
        let [from, to] = [-600, 60].map(|offset| slicebook_model::time::rfc3339(now() + offset));
        self.ask(&format!("usage?cluster=lab&node={node}&from={from}&to={to}"))
    }
}

/// One number from a database that may be in use.
pub fn count(database: &Path, query: &'static str) -> i64 {
    count_in(&format!("sqlite://{}", database.display()), query)
}

pub fn count_in(url: &str, query: &'static str) -> i64 {
    sqlx::any::install_default_drivers();
    let count = async {
        let mut connection = sqlx::AnyConnection::connect(url).await?;
        sqlx::query_scalar(query).fetch_one(&mut connection).await
    };
    RUNTIME.block_on(count).unwrap()
}

/// Changes a database behind its server's back, as the passing of time would.
pub fn execute(url: &str, statement: &'static str) {
    sqlx::any::install_default_drivers();
    let execute = async {
        sqlx::query(statement).execute(&mut sqlx::AnyConnection::connect(url).await?).await
    };
    RUNTIME.block_on(execute).unwrap();
}
