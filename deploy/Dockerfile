# Build from the repository's root: docker build -f deploy/Dockerfile -t gimbal:local .

# The base needs libgcc, and a glibc at least as new as the Rust image's.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --package gimbal

FROM ${BASE_IMAGE}
# A new volume takes its owner from its directory.
RUN install -d -o 10001 -g 10001 /var/lib/gimbal /etc/gimbal
COPY --from=build /src/target/release/gimbal /usr/local/bin/gimbal
USER 10001:10001
ENV GIMBAL_DATA_DIR=/var/lib/gimbal GIMBAL_LISTEN=0.0.0.0:8081 GIMBAL_HTTP=0.0.0.0:8080 \
    GIMBAL_REMOTING=0.0.0.0:9876
VOLUME /var/lib/gimbal
EXPOSE 8080 8081 9876
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["gimbal", "health"]
ENTRYPOINT ["gimbal"]
CMD ["standalone"]
