# Compilers, DKMS, and both package managers with the tools that make signed repositories.
apt-get update
apt-get install -y --no-install-recommends \
  dkms linux-headers-amd64 gcc libc6-dev make cmake git openssl \
  dpkg-dev apt-utils gpg gpg-agent dnf rpm createrepo-c
