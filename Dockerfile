FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN make stage STAGE=/out

# A statically linked program and the public CAs: no shell, and nothing else to patch.
FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/quorate"]
