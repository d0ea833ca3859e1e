use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

fn git(flow: &Flow, args: &[&str]) -> String {
    let output = Command::new("git")
        .current_dir(flow.path(""))
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .envs([("GIT_AUTHOR_DATE", "@1700000000 Z"), ("GIT_COMMITTER_DATE", "@1700000000 Z")])
        .args(["-c", "user.name=A", "-c", "user.email=a@example.com"])
        .args(args)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn commit(flow: &Flow, path: &str, subject: &str) -> String {
    flow.put(path, format!("{subject}\n"));
    git(flow, &["add", "--all"]);
    git(flow, &["commit", "--allow-empty-message", "-m", subject]);
    git(flow, &["rev-parse", "HEAD"])
}

fn repository() -> Flow {
    let flow = Flow::new(json!({"git": {"read": ["./", "./sub"]}}));
    git(&flow, &["init"]);
    flow
}

#[tokio::test]
async fn history_is_read() {
    let flow = repository();
    let log = |options| flow.call("git.log", json!({"repo": ".", "options": options}));
    let tags = |pattern: Option<&str>| {
        flow.call("git.describeTags", json!({"repo": ".", "options": {"pattern": pattern}}))
    };
    assert_eq!(log(json!({})).await, json!([]));
    assert_eq!(tags(None).await, json!({"nearest": null, "tags": []}));

    let first = commit(&flow, "-a*", "commit é");
    git(&flow, &["tag", "v9"]);
    let second = commit(&flow, "-ab", "");
    git(&flow, &["tag", "v10"]);
    let entry =
        |sha, subject| json!({"sha": sha, "subject": subject, "author_ms": 1_700_000_000_000_u64});
    let (older, newer) = (entry(&first, "commit é"), entry(&second, ""));
    assert_eq!(log(json!({"sinceMs": 1_700_000_000_000_u64})).await, json!([newer, older]));
    assert_eq!(log(json!({"sinceMs": 1_700_000_000_001_u64})).await, json!([]));
    assert_eq!(log(json!({"maxCount": 1})).await, json!([newer]));
    assert_eq!(log(json!({"ref": "v9..HEAD"})).await, json!([newer]));
    assert_eq!(log(json!({"path": "-a*"})).await, json!([older]));
    assert_eq!(log(json!({"ref": "none"})).await, "git_failed");

    assert_eq!(tags(None).await, json!({"nearest": "v10", "tags": ["v10", "v9"]}));
    assert_eq!(tags(Some("v?")).await, json!({"nearest": "v9", "tags": ["v9"]}));
    assert_eq!(flow.call("git.revParse", json!({"repo": ".", "ref": "HEAD~"})).await, first);
    assert_eq!(flow.call("git.revParse", json!({"repo": ".", "ref": "x"})).await, "not_found");
    let show = json!({"repo": ".", "rev": "v9", "path": "-a*"});
    assert_eq!(flow.call("git.show", show).await, "commit é\n");
    let diff = flow.call("git.diff", json!({"repo": ".", "from": "v9", "to": "v10"})).await;
    assert!(diff.as_str().unwrap().starts_with("diff --git a/-ab b/-ab\n"), "{diff}");
}

#[tokio::test]
async fn a_revision_is_one_that_exists_and_a_tag_stands_for_its_commit() {
    let flow = repository();
    let sha = commit(&flow, "a", "one");
    git(&flow, &["tag", "-a", "-m", "A release", "pkg/v2"]);
    git(&flow, &["config", "column.ui", "always"]);
    let parse = |rev: &str| flow.call("git.revParse", json!({"repo": ".", "ref": rev}));
    for rev in ["pkg/v2", "refs/tags/pkg/v2", &sha[..8], &git(&flow, &["rev-parse", "pkg/v2"])] {
        assert_eq!(parse(rev).await, sha, "{rev}");
    }
    for rev in [&"1".repeat(40), "^HEAD", "HEAD..HEAD", "HEAD~"] {
        assert_eq!(parse(rev).await, "not_found", "{rev}");
    }
    for (pattern, found) in
        [("*", true), ("*v2", true), ("pkg/*", true), ("pkg", false), ("v*", false)]
    {
        let args = json!({"repo": ".", "options": {"pattern": pattern}});
        let tags = Vec::from_iter(found.then_some("pkg/v2"));
        let expected = json!({"nearest": tags.first(), "tags": tags});
        assert_eq!(flow.call("git.describeTags", args).await, expected, "{pattern}");
    }
}

#[tokio::test]
async fn a_folder_does_not_stand_for_the_repository_above_it_but_a_worktree_works() {
    let flow = repository();
    let sha = commit(&flow, "a", "one");
    let head = || flow.call("git.revParse", json!({"repo": "sub", "ref": "HEAD"}));
    assert_eq!(head().await, "not_found");
    flow.put("sub/a", "");
    assert_eq!(head().await, "git_failed");
    flow.put("sub/.git", "gitdir: ../.git\n");
    assert_eq!(head().await, "denied");
    for setup in [
        &["worktree", "add", "sub"][..],
        &["clone", "--bare", ".", "sub"],
        &["-c", "protocol.file.allow=always", "submodule", "add", "./", "sub"],
    ] {
        std::fs::remove_dir_all(flow.path("sub")).unwrap();
        git(&flow, setup);
        assert_eq!(head().await, sha, "{setup:?}");
    }
}

#[tokio::test]
async fn a_protected_file_cannot_be_read_from_history() {
    let flow = repository();
    commit(&flow, "a", "one");
    commit(&flow, "a", "public");
    commit(&flow, "home/token", "private");
    let show = |rev, path| flow.call("git.show", json!({"repo": ".", "rev": rev, "path": path}));
    assert_eq!(show("HEAD", "home/token").await, "denied");
    let tree = git(&flow, &["rev-parse", "HEAD:home"]);
    assert_eq!(show(&tree, "token").await, "git_failed");
    let diff = flow.call("git.diff", json!({"repo": ".", "from": "HEAD~2", "to": "HEAD"})).await;
    assert!(
        diff.to_string().contains("+public") && !diff.to_string().contains("private"),
        "{diff}"
    );
}

#[tokio::test]
async fn a_repository_s_config_runs_no_program() {
    let flow = repository();
    commit(&flow, ".gitattributes", "* diff=x filter=x");
    commit(&flow, "a", "one");
    git(&flow, &["tag", "v1"]);
    let (program, mark) = (flow.path(".git/program"), flow.path(".git/ran"));
    flow.put(".git/program", format!("#!/bin/sh\ntouch '{}'\n", mark.display()));
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    let settings = "core.fsmonitor core.pager diff.external diff.x.command diff.x.textconv \
                    filter.x.clean filter.x.smudge gpg.program remote.origin.uploadpack";
    for setting in settings.split(' ') {
        git(&flow, &["config", setting, program.to_str().unwrap()]);
    }
    git(&flow, &["config", "remote.origin.url", flow.path("").to_str().unwrap()]);
    git(&flow, &["config", "remote.origin.promisor", "true"]);
    git(&flow, &["config", "log.showSignature", "true"]);

    let missing = "1".repeat(40);
    for (op, args, works) in [
        ("git.log", json!({"repo": ".", "options": {"path": "a"}}), true),
        ("git.describeTags", json!({"repo": "."}), true),
        ("git.show", json!({"repo": ".", "rev": "HEAD", "path": "a"}), true),
        ("git.diff", json!({"repo": ".", "from": "HEAD~", "to": "HEAD"}), true),
        ("git.show", json!({"repo": ".", "rev": missing, "path": "a"}), false),
    ] {
        assert_eq!(flow.call(op, args).await != "git_failed", works, "{op}");
        assert!(!mark.exists(), "{op} ran it");
    }
    git(&flow, &["diff", "HEAD~", "HEAD"]);
    assert!(mark.exists(), "plain git does run it");
}

#[tokio::test]
async fn a_repository_borrows_only_from_one_that_is_granted() {
    for (granted, works) in [
        (json!(["./c"]), false),
        (json!(["./b", "./c"]), false),
        (json!(["./a", "./b", "./c"]), true),
    ] {
        let flow = Flow::new(json!({"git": {"read": granted}}));
        git(&flow, &["init", "a"]);
        git(&flow, &["-C", "a", "commit", "--allow-empty", "-m", "one"]);
        git(&flow, &["clone", "--shared", "a", "b"]);
        git(&flow, &["clone", "--shared", "b", "c"]);
        let sha = git(&flow, &["-C", "a", "rev-parse", "HEAD"]);
        let expected = if works { sha.as_str() } else { "denied" };
        let head = || flow.call("git.revParse", json!({"repo": "c", "ref": "HEAD^{commit}"}));
        assert_eq!(head().await, expected, "alternates, {granted}");

        std::fs::remove_dir_all(flow.path("c/.git/objects")).unwrap();
        std::os::unix::fs::symlink("../../a/.git/objects", flow.path("c/.git/objects")).unwrap();
        assert_eq!(head().await, expected, "a link, {granted}");

        std::fs::remove_file(flow.path("c/.git/objects")).unwrap();
        flow.put("c/.git/commondir", "../../a/.git\n");
        assert_eq!(head().await, expected, "commondir, {granted}");
    }
}

#[tokio::test]
async fn no_write_reaches_git_s_own_data() {
    let flow = Flow::new(json!({"fs": {"write": ["./"]}}));
    git(&flow, &["init"]);
    git(&flow, &["init", "--bare", "bare"]);
    std::os::unix::fs::symlink(".git/hooks", flow.path("link")).unwrap();
    flow.put("almost/objects/info/alternates", "");
    flow.put("almost/refs/a", "");
    let write = |path| flow.call("fs.write", json!({"path": path, "text": ""}));
    for path in [
        ".git/config",
        "link/pre-commit",
        "new/.git",
        "new/.GIT/a",
        "bare/config",
        "almost/HEAD",
        "almost/head",
    ] {
        assert_eq!(write(path).await, "denied", "{path}");
    }
    assert!(!flow.path("new").exists());
    for path in [".gitignore", ".github/a", "HEAD", "almost/objects/a"] {
        assert_eq!(write(path).await, "staged", "{path}");
    }
}
