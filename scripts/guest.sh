# shellcheck shell=bash
# Sourced after common.sh. An emulated Debian machine with systemd, cgroup v2, a keyboard and CRIU.

guest=build/guest

# Makes its files once. Ends the script, saying so, where there can be no guest.
prepare_guest() {
    local kernel
    if ((EUID != 0)) || [[ $(uname -m) != x86_64 ]]; then
        echo "$(basename "$0"): skipped, because it needs root on x86_64 to make its guest"
        exit
    fi
    install qemu-system-x86 debootstrap e2fsprogs
    [[ ! -e $guest/kernel ]] || return 0
    rm -rf $guest
    mkdir -p $guest
    debootstrap --variant=minbase --include=systemd,udev,dbus,kmod,procps,iproute2,criu \
        bookworm $guest/root >$guest/debootstrap.log
    # This kernel needs no module for NVMe or ext4, and so no initrd.
    kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
    (cd $guest && apt-get download -qq -o APT::Sandbox::User=root "$kernel")
    dpkg-deb --fsys-tarfile $guest/linux-image-*.deb | tar -x --keep-directory-symlink -C $guest/root
    chroot $guest/root depmod "${kernel#linux-image-}"
    mv $guest/root/boot/vmlinuz-* $guest/kernel
}

boot_guest() {
    timeout 15m qemu-system-x86_64 -accel tcg -m 1024 -nodefaults -display none -nic none -no-reboot \
        -kernel $guest/kernel \
        -append 'root=/dev/nvme0n1 rw rootwait console=ttyS0 panic=-1 init=/lib/systemd/systemd systemd.unit=check.service' \
        -drive file=$guest/disk.img,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=disk \
        -serial file:$guest/console.log -chardev file,id=check,path=$guest/check.log,append=on -serial chardev:check \
        -monitor stdio >/dev/null \
        < <(tail --pid=$$ -n 0 -f $guest/check.log | sed -un 's/^press a key.*/sendkey a/p')
}

# Boots it with these files in /usr/local/bin, runs the first, and fails unless that prints "NAME: passed".
# Whenever it prints "press a key", one is pressed. If it prints "boot again", it gets a second boot.
run_in_guest() {
    local name folder=$guest/root/usr/local/bin
    name=$(basename "$0")
    rm -f $folder/* $guest/disk.img
    cp "$@" $folder
    cat >$guest/root/etc/systemd/system/check.service <<UNIT
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/usr/local/bin/$(basename "$1")
StandardOutput=file:/dev/ttyS1
UNIT
    trap 'rm -f $guest/disk.img' EXIT
    mke2fs -q -t ext4 -d $guest/root $guest/disk.img 3G >/dev/null
    : >$guest/check.log
    boot_guest
    ! grep -q "^boot again" $guest/check.log || boot_guest
    cat $guest/check.log
    grep -q "^$name: passed" $guest/check.log || fail "$name: failed; the guest's console is in $guest/console.log"
}
