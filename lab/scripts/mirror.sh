# Signed apt and dnf repositories of AMD's shape under /srv/amd, with packages that hold next to nothing.
export GNUPGHOME=/run/gnupg
mkdir -m 700 "$GNUPGHOME"
gpg --batch --passphrase '' --quick-generate-key 'Lab mirror' rsa2048 sign never
rocm=/srv/amd/rocm
mkdir -p $rocm/gpg /run/work && cd /run/work
gpg --armor --export | tee $rocm/rocm.gpg.key > $rocm/gpg/packages.gpg

# Each package is the folder ./files, with ./install and ./remove as its scripts.
begin() { rm -rf files && mkdir files && echo : > install && echo : > remove; }
put() { mkdir -p "files$(dirname "$1")" && echo "$2" > "files$1"; }
deb() { # repository name version [dependency]
  mkdir -p "$1/pool" files/DEBIAN
  printf 'Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: lab\nDescription: stand-in\n%s\n' \
    "$2" "$3" "${4:+Depends: $4}" > files/DEBIAN/control
  (echo '#!/bin/sh -e'; cat install) > files/DEBIAN/postinst
  (echo '#!/bin/sh -e'; cat remove) > files/DEBIAN/prerm
  chmod +x files/DEBIAN/p*
  dpkg-deb --build files "$1/pool" && rm -r files/DEBIAN
}
rpm_() { # the same arguments
  mkdir -p "$1"
  cat > spec <<SPEC
Name: $2
Version: $3
Release: 1
Summary: stand-in
License: MIT
${4:+Requires: $4}
%description
%install
cp -a $PWD/files/. %{buildroot}
%post -p <lua>
os.execute([[$(cat install)]])
%preun -p <lua>
os.execute([[$(cat remove)]])
%files
$(cd files && find opt -mindepth 1 -maxdepth 1 -printf '/%p\n' 2>/dev/null || true)
SPEC
  rpmbuild -bb --quiet --define "_rpmdir $1" --define "_topdir $PWD/top" spec
}
index_apt() { # repository suite
  ( cd "$1" && mkdir -p "dists/$2/main/binary-amd64"
    apt-ftparchive packages pool > "dists/$2/main/binary-amd64/Packages"
    apt-ftparchive -o APT::FTPArchive::Release::Origin=repo.radeon.com -o "APT::FTPArchive::Release::Codename=$2" \
      release "dists/$2" > /run/work/Release
    gpg --clearsign < /run/work/Release > "dists/$2/InRelease" )
}
index_rpm() { rpmsign --define '_gpg_name Lab mirror' --addsign "$1"/*/*.rpm && createrepo_c -q "$1"; }
both() { deb "$apt" "$@" && rpm_ "$dnf" "$@"; }
alternative() {
  echo "update-alternatives --install $1 ${1##*/} $2 $3" > install
  echo "update-alternatives --remove ${1##*/} $2" > remove
}

for release in 6.1.2:60102 6.2.4:60204 6.4.0:60400; do
  version=${release%:*} number=${release#*:} folder=${release%:*}
  folder=${folder%.0} prefix=/opt/rocm-$version
  apt=$rocm/apt/$folder dnf=$rocm/el9/$folder/main
  begin; put "$prefix/.info/version" "$version-139"; alternative /opt/rocm "$prefix" "$number"
  both "rocm-core$version" "$version.$number"
  begin; put "$prefix/share/hip" runtime
  both "rocm-hip-runtime$version" "$version.$number" "rocm-core$version"
  begin
  for target in gfx90a-xnack- gfx1030 gfx1100; do put "$prefix/lib/rocblas/library/Kernels.so-000-$target.hsaco" ''; done
  for target in gfx90a gfx1030 gfx1100; do put "$prefix/lib/rocblas/library/TensileLibrary_lazy_$target.dat" ''; done
  both "rocm-hip-libraries$version" "$version.$number" "rocm-core$version"
  index_apt "$apt" noble && index_rpm "$dnf"
done

apt=$rocm/core/packages/debian13 dnf=$rocm/core/packages/rhel9/x86_64
for series in 10.0 10.1; do
  prefix=/opt/rocm/core-$series
  begin; put "$prefix/.info/version" "$series.0"; alternative /opt/rocm/core "$prefix" "${series#*.}"
  both "amdrocm-base$series" "$series.0"
  for target in gfx1030 gfx1100; do
    begin; put "$prefix/lib/rocblas/library/TensileLibrary_lazy_$target.dat" ''
    both "amdrocm$series-$target" "$series.0" "amdrocm-base$series"
  done
done
index_apt "$apt" stable && index_rpm "$dnf"

# amdgpu-dkms, as a module of one parameter. The second release does not compile.
for release in 6.2.4:fine 6.4:broken; do
  version=${release%:*} apt=/srv/amd/amdgpu/${release%:*}/ubuntu
  begin
  tree=/usr/src/amdgpu-$version
  put "$tree/Kbuild" 'obj-m := amdgpu.o'
  put "$tree/amdgpu.c" "#include <linux/module.h>
static int noretry; module_param(noretry, int, 0444);
MODULE_LICENSE(\"GPL\"); MODULE_DESCRIPTION(\"packaged\"); MODULE_VERSION(\"$version\");
$([ "${release#*:}" = fine ] || echo '#error this release does not build')"
  put "$tree/dkms.conf" "PACKAGE_NAME=amdgpu
PACKAGE_VERSION=$version
BUILT_MODULE_NAME[0]=amdgpu
DEST_MODULE_LOCATION[0]=/updates/dkms
AUTOINSTALL=yes"
  # As DKMS's common.postinst: only for the running and the newest kernel, and only if it has headers.
  cat > install <<END
dkms add amdgpu/$version
for kernel in \$( (cat /proc/sys/kernel/osrelease; ls -v /lib/modules | tail -n 1) | uniq); do
  if [ -e /lib/modules/\$kernel/build ]; then dkms install --force amdgpu/$version -k \$kernel; fi
done
END
  echo "dkms remove amdgpu/$version --all || true; for kernel in \$(ls /lib/modules); do depmod \$kernel; done" > remove
  deb "$apt" amdgpu-dkms "1:$version" dkms
  index_apt "$apt" noble
done

# What a dnf host would get from its distribution. Each kernel-devel stands for the real kernel's headers.
for name in dkms patch linux-firmware; do begin; rpm_ /srv/rocky $name 1; done
begin; rpm_ /srv/rocky-updates linux-firmware 2
for release in rocky:6.99.0 rocky-updates:6.99.1; do
  version=${release#*:}
  begin; rpm_ "/srv/${release%:*}" kernel "$version"
  echo "ln -s $(realpath /lib/modules/*/build) /lib/modules/$version-1.x86_64/build" > install
  rpm_ "/srv/${release%:*}" kernel-devel "$version"
done
index_rpm /srv/rocky && index_rpm /srv/rocky-updates
gpg --detach-sign --armor /srv/rocky/repodata/repomd.xml

# Hosts with this layer reach no other repository.
apt-get install -y --no-install-recommends acl dnf-plugins-core
: > /etc/apt/sources.list
rm -rf /var/lib/apt/lists/*
gpgconf --kill all
