//! Builds the dashboard and embeds it, so that `cargo run` needs no other tool.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use brotli::enc::BrotliEncoderParams;
use flate2::Compression;
use flate2::write::GzEncoder;

const TARGET: &str = "wasm32-unknown-unknown";
/// Each module's name on the web, and its crate.
const MODULES: [(&str, &str); 2] = [("page", "slicebook-ui"), ("worker", "slicebook-worker")];
const FAST_IN_THE_WORKER: [&str; 5] = [
    "slicebook-model",
    "slicebook-accounting",
    "slicebook-analysis",
    "slicebook-planner",
    "serde_json",
];
/// It must run before the first paint, which Wasm cannot.
const THEME_SCRIPT: &str =
    "document.documentElement.dataset.theme = localStorage.getItem('theme') ?? 'system';\n";

/// Leaves the dashboard out, for lints and for work on the server alone.
const SKIP_VARIABLE: &str = "SLICEBOOK_SKIP_DASHBOARD";

/// A file's name on the web, and its content.
type Asset = (String, Vec<u8>);

fn main() -> Result<()> {
    let own = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed={SKIP_VARIABLE}");
    let assets = if env::var_os(SKIP_VARIABLE).is_some() {
        Vec::new()
    } else if own.join("Cargo.toml.orig").exists() {
        // Only a crate that `cargo package` made has this file. It carries the built dashboard.
        read_folder(&own.join("built"))
            .context("this crate lacks the dashboard. Package it with deploy/release")?
    } else {
        build_dashboard(own.parent().context("the server lies in a workspace")?, &out)?
    };
    embed(&out, &assets)
}

fn build_dashboard(root: &Path, out: &Path) -> Result<Vec<Asset>> {
    for input in ["app", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    add_target()?;
    let built = build_modules(root, out)?;

    let mut assets =
        vec![("style.css".to_owned(), stylesheet(root)?), ("theme.js".into(), THEME_SCRIPT.into())];
    assets.extend(read_folder(&root.join("public"))?);
    for (name, package) in MODULES {
        let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
        bindgen
            .input_path(built.join(package.replace('-', "_")).with_extension("wasm"))
            .out_name(name)
            .web(true)?;
        bindgen
            .omit_default_module_path(false)
            .remove_name_section(true)
            .remove_producers_section(true)
            .generate(out)?;
        let script = fs::read_to_string(out.join(format!("{name}.js")))? + "\n__wbg_init();\n";
        let module = format!("{name}_bg.wasm");
        assets.extend([
            (format!("{name}.js"), script.into()),
            (module.clone(), fs::read(out.join(module))?),
        ]);
    }
    Ok(assets)
}

fn add_target() -> Result<()> {
    let libraries = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output()?;
    let is_installed = || Path::new(String::from_utf8_lossy(&libraries.stdout).trim()).is_dir();
    if !is_installed() {
        // Whether it worked shows in the next check.
        _ = Command::new("rustup").args(["target", "add", TARGET]).status();
    }
    ensure!(
        is_installed(),
        "the dashboard needs Rust's Wasm target. Run `rustup target add {TARGET}`, then build again."
    );
    Ok(())
}

/// Returns the folder that holds the modules.
fn build_modules(root: &Path, out: &Path) -> Result<PathBuf> {
    let profile = if env::var("PROFILE")? == "release" { "wasm" } else { "wasm-dev" };
    // The outer build holds the lock of its own folder. Every profile, and clippy, share this one.
    let target_dir = out.ancestors().nth(4).context("OUT_DIR lies in a target folder")?.join("ui");
    let [page, worker] = MODULES.map(|(_, package)| format!("--package={package}"));
    // The page must be small, and the worker, which reads dumps and solves, fast.
    let fast = FAST_IN_THE_WORKER
        .map(|package| format!("--config=profile.wasm.package.{package}.opt-level=2"));
    let builds = if profile == "wasm" {
        vec![vec![page], [&[worker], &fast[..]].concat()]
    } else {
        vec![vec![page, worker]]
    };
    for arguments in builds {
        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.current_dir(root).args([
            "build",
            "--locked",
            "--target",
            TARGET,
            "--profile",
            profile,
        ]);
        cargo.arg("--target-dir").arg(&target_dir).args(arguments);
        // The outer build's flags, and clippy's wrapper, are meant for the host. This flag makes Leptos's code smaller.
        cargo
            .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=erase_components")
            .env_remove("RUSTC_WORKSPACE_WRAPPER");
        ensure!(cargo.status()?.success(), "the dashboard did not build");
    }
    Ok(target_dir.join(TARGET).join(profile))
}

fn read_folder(folder: &Path) -> Result<Vec<Asset>> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let read = |file: fs::DirEntry| {
        Ok((file.file_name().to_string_lossy().into(), fs::read(file.path())?))
    };
    let mut files =
        fs::read_dir(folder)?.map(|file| read(file?)).collect::<Result<Vec<Asset>>>()?;
    files.sort();
    Ok(files)
}

/// The order of the files' names is that of their cascade.
fn stylesheet(root: &Path) -> Result<Vec<u8>> {
    let files = read_folder(&root.join("style"))?;
    Ok(files.into_iter().flat_map(|(_, bytes)| bytes).collect())
}

/// Writes each asset compressed in both ways, and the table that `main.rs` includes.
fn embed(out: &Path, assets: &[Asset]) -> Result<()> {
    let (gzip_level, brotli_level) =
        if env::var("PROFILE")? == "release" { (9, 11) } else { (1, 0) };
    let mut table = String::new();
    for (name, bytes) in assets {
        let [gzipped, brotli] = ["gz", "br"].map(|ending| out.join(format!("{name}.{ending}")));
        let mut gzip = GzEncoder::new(fs::File::create(&gzipped)?, Compression::new(gzip_level));
        gzip.write_all(bytes)?;
        gzip.finish()?;
        let settings =
            BrotliEncoderParams { quality: brotli_level, lgwin: 23, ..Default::default() };
        brotli::BrotliCompress(&mut bytes.as_slice(), &mut fs::File::create(&brotli)?, &settings)?;
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        let etag = format!("W/\"{:x}\"", hasher.finish());
        table += &format!("Asset {{ name: {name:?}, etag: {etag:?}, ");
        table += &format!(
            "gzipped: include_bytes!({gzipped:?}), brotli: include_bytes!({brotli:?}) }},\n"
        );
    }
    Ok(fs::write(out.join("assets.rs"), format!("&[\n{table}]"))?)
}
