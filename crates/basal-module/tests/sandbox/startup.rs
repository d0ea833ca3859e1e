use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use basal_proto::Layer;

use crate::old_kernel::without_landlock;
use crate::worker::{PATIENCE, WORKER, Worker};

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, WORKER]);
    command
}

#[test]
fn everything_that_a_script_may_use_works_under_confinement() {
    let (_process, mut worker) = Worker::launch();
    worker.start(
        "const grown = []; for (let i = 0; i < 5e5; i++) grown.push(i);
         return [`${new Date()}`, formatTime(0, '%H %Z', 'Asia/Tokyo'), 2 ** 0.5,
                 new URL('http://bücher.example').host, crypto.randomUUID().length,
                 structuredClone(new Map([[1, 2]])).size, 'x'.repeat(2e7).length]",
        10_000,
    );
    let expected = r#"["Thu Jan 01 1970 00:00:00 GMT+0000","09 JST",1.4142135623730951,"xn--bcher-kva.example",36,1,20000000]"#;
    assert_eq!(worker.end().unwrap(), expected);
}

#[test]
fn a_worker_leads_its_own_process_group() {
    let (process, _worker) = Worker::launch();
    let id = rustix::process::Pid::from_raw(process.id().cast_signed());
    assert_eq!(rustix::process::getpgid(id).ok(), id);
}

#[test]
fn a_missing_binary_is_an_error() {
    let error = basal_launch::spawn(format!("{WORKER}-missing")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[test]
fn a_worker_closes_the_descriptors_that_it_inherits() {
    let mut command = shell(r#"exec env -i "$0" 9>&2 2>/dev/null"#);
    let (mut stray, far_end) = UnixStream::pair().unwrap();
    command.stderr(OwnedFd::from(far_end));
    let (mut child, mut worker) = Worker::behind(command);
    worker.expect_confined();

    // Descriptor 9 was the last hold on the far end, so a read finds the end and not a timeout.
    stray.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(stray.read(&mut [0]).unwrap(), 0);
    worker.start("return 1", 1000);
    assert_eq!(worker.end().unwrap(), "1");
    drop(worker);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_worker_with_an_environment_refuses_to_serve() {
    let mut command = Command::new(WORKER);
    command.env_clear().env("TOKEN", "secret");
    let (mut child, mut worker) = Worker::behind(command);
    let (layers, failure) = worker.hello();
    assert_eq!(layers, []);
    assert!(failure.unwrap().contains("environment variables; let ck-basal start the worker"));
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_kernel_without_landlock_is_reported_with_the_fix() {
    let on_an_old_kernel = || {
        let mut command = Command::new(WORKER);
        command.env_clear();
        let (mut child, mut worker) = Worker::behind(command);
        (worker.hello(), child.wait().unwrap())
    };
    let ((layers, failure), status) = without_landlock(on_an_old_kernel);
    assert!(!layers.contains(&Layer::Landlock));
    assert!(failure.unwrap().contains("this kernel offers no Landlock; use Linux 5.13 or later"));
    assert_eq!(status.code(), Some(1));
}

#[test]
fn a_spinning_worker_dies_with_its_parent() {
    // The shell is the parent. The socket stays open here, so only its death can stop the worker.
    let (mut parent, mut worker) = Worker::behind(shell(r#"env -i "$0"; exit"#));
    worker.expect_confined();
    // A line this long is written at once, which shows that the loop has been reached.
    worker.start("console.log('x'.repeat(1e5)); for (;;);", 60_000);
    worker.next(|_line| ()).unwrap();

    parent.kill().unwrap();
    parent.wait().unwrap();
    assert_eq!(worker.end(), None);
}
