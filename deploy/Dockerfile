# One image with both programs. From the repository's root:
#   docker build --file deploy/Dockerfile --tag REGISTRY/slicebook:0.1.0 .
FROM rust:1.95-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package slicebook --package slicebook-collector

# It needs glibc, since NVIDIA's runtime adds the host's libnvidia-ml.so to the container.
FROM debian:bookworm-slim
COPY --from=build /source/target/release/slicebook /source/target/release/slicebook-collector /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["slicebook"]
