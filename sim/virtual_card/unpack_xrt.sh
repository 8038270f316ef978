#!/usr/bin/env bash
# Unpack the distribution's XRT, with its source, into the folder $1, which then serves as XILINX_XRT.
# apt keeps its state there too, so this needs no root and changes nothing else on the machine.
set -euo pipefail
command -v apt-get >/dev/null || { echo "The virtual card takes XRT from apt: use Debian 12." >&2; exit 1; }
rm -rf "$1"
mkdir -p "$1"/{apt/{sources,lists/partial,archives/partial},source}
cd "$1"

# The machine's own sources, each with a deb-src twin: only the source package has pyxrt and the ioctls.
shopt -s nullglob
for list in /etc/apt/sources.lis[t] /etc/apt/sources.list.d/*.{list,sources}; do
    sed -E 's/^Types:.*/Types: deb deb-src/; /^deb-src /d; s/^deb (.*)/&\ndeb-src \1/' "$list" \
        >"apt/sources/${list##*/}"
done
apt() {
    apt-get -qq -o Dir::Etc::sourcelist=/dev/null -o Dir::Etc::sourceparts="$PWD/apt/sources" \
        -o Dir::State::lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" \
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update || true  # an unrelated source may be down; the next step fails if one that matters is
apt install --download-only --reinstall --no-install-recommends \
    libxrt1 libxrt-dev uuid-dev libboost-dev libdrm-dev
apt source --download-only --tar-only --only-source xrt >/dev/null

for package in apt/archives/{libxrt,libboost,libdrm-dev,uuid-dev}*.deb; do dpkg-deb --extract "$package" .; done
tar xf xrt_*.orig.tar.* -C source --strip-components=1 --wildcards '*/pyxrt.cpp' '*/xocl_ioctl.h'
find source -type f -exec mv -t source {} +
rm -rf apt xrt_*.tar.* source/src

# XRT looks for its libraries in lib/, and PYNQ reads the version from version.json.
ln -s "usr/lib/$(g++ -print-multiarch)" lib
version=$(sed -n 's/.*xrt_build_version\[\] = "\(.*\)".*/\1/p' usr/include/xrt/version.h)
echo "{\"BUILD_VERSION\": \"$version\"}" >version.json
