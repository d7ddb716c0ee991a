//! Starts a real etcd, API server and scheduler on loopback.
//!
//! There is no kubelet, so nodes are mere objects.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::program::{Home, Process, eventually, feed, free_port};

const ADMIN_TOKEN: &str = "synthetic-cluster-admin";

/// A program that `tests/run` installs.
pub fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/bin").join(name);
    assert!(path.exists(), "{name} is missing. tests/run installs it");
    path
}

pub fn kubeconfig(url: &str, token: &str) -> String {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "on-loopback", "user": "test"}}],
        "clusters": [{"name": "on-loopback", "cluster": {"server": url, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "test", "user": {"token": token}}],
    })
    .to_string()
}

pub struct Kubernetes {
    pub url: String,
    api_server: Option<Process>,
    api_options: String,
    _others: [Process; 2],
    pub home: Home,
}

impl Kubernetes {
    pub fn start() -> Kubernetes {
        let home = Home::new();
        let [client, peer, secure] = [(); 3].map(|()| free_port());
        let url = format!("https://127.0.0.1:{secure}");
        home.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters"));
        let key = rcgen::KeyPair::generate().unwrap();
        home.write("signing.key", key.serialize_pem());
        home.write("signing.pub", key.public_key_pem());
        std::fs::create_dir(home.path(".kube")).unwrap();
        home.write(".kube/config", kubeconfig(&url, ADMIN_TOKEN));
        let etcd = format!("http://127.0.0.1:{client}");
        let others = [
            (
                "etcd",
                format!(
                    "--unsafe-no-fsync --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls http://127.0.0.1:{peer}"
                ),
            ),
            (
                "kube-scheduler",
                "--kubeconfig .kube/config --leader-elect=false --secure-port=0".into(),
            ),
        ];
        let api_options = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={secure} --cert-dir=certificates \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged --service-cluster-ip-range=10.0.0.0/24 \
             --service-account-issuer={url} --service-account-signing-key-file=signing.key --service-account-key-file=signing.pub \
             --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
        );
        let _others = others.map(|(name, options)| home.start(home.program(tool(name), &options)));
        let mut kubernetes = Kubernetes { url, api_server: None, api_options, _others, home };
        kubernetes.start_api_server();
        kubernetes
    }

    pub fn start_api_server(&mut self) {
        let server = self.home.start(self.home.program(tool("kube-apiserver"), &self.api_options));
        eventually(|| {
            self.attempt("kubectl", "get --raw /readyz", "").map_err(|error| error + &server.log())
        });
        self.api_server = Some(server);
    }

    /// The admin's kubeconfig.
    pub fn config(&self) -> PathBuf {
        self.home.path(".kube/config")
    }

    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn attempt(&self, name: &str, arguments: &str, input: &str) -> Result<String, String> {
        let output = feed(self.home.program(tool(name), arguments), input.as_bytes());
        let [out, errors] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(out) } else { Err(errors + &out) }
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.attempt("kubectl", arguments, "").unwrap()
    }

    #[track_caller]
    pub fn helm(&self, action: &str, options: &str) -> String {
        let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/helm");
        _ = std::os::unix::fs::symlink(chart, self.home.path("chart"));
        self.attempt("helm", &format!("{action} slicebook ./chart --namespace costs --set image.repository=registry.example/slicebook {options}"), "").unwrap()
    }

    #[track_caller]
    pub fn create(&self, object: Value) {
        self.attempt("kubectl", "create --filename -", &object.to_string()).unwrap();
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output json"))).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, what: &str, patch: Value) {
        self.kubectl(&format!("patch {what} --type merge --patch {patch}"));
    }
}
