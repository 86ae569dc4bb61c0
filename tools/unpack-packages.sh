# Sourced by the scripts that unpack Debian packages into $folder, for $architecture, and leave the system's apt alone.
# They may come from any of $suites. The script is left in a temporary folder.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/empty"
cd "$work"

installed=$(. /etc/os-release && echo "$VERSION_CODENAME")
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $installed" 'Component: main' | head -n 1)
for suite in $(printf '%s\n' $suites | uniq); do
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $suite main"
done >sources.list

own_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/empty" \
    -o Dir::State::Lists="$work/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$work" \
    -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" -o APT::Sandbox::User="$(id -un)" \
    -o Acquire::GzipIndexes=false -o Dir::Cache::pkgcache=packages.bin "$@"
}

# unpack PART SUITE PACKAGE...
unpack() {
  part=$1 suite=$2
  shift 2
  own_apt download $(printf "%s/$suite " "$@")
  mkdir -p "$folder/$part/usr/lib"
  ln -sfn usr/lib "$folder/$part/lib"
  for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$folder/$part"
  done
  rm ./*.deb
}

own_apt update --error-on=any
