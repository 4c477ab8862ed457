# A build host for ROCr, with Debian's own ROCm packages.
sed -n 's/^deb /deb-src /p' /etc/apt/sources.list > /etc/apt/sources.list.d/sources.list
apt-get update
apt-get build-dep -y --no-install-recommends rocr-runtime
apt-get install -y --no-install-recommends rocminfo libhsa-runtime-dev hipcc libamdhip64-dev
