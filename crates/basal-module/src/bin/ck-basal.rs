fn main() -> std::process::ExitCode {
    basal_module::main()
}
