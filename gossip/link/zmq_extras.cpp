// Stands in for parts of libzmq's archive that grid's sockets never use.

#include <cstdlib>

#define GRID_NEVER_CALLED(name) \
    void name() { std::abort(); }

extern "C" {
// Each new context would start multicast, which looks its protocol up through NSS.
bool __wrap_pgm_init(void* /*error*/) { return true; }
bool __wrap_pgm_shutdown() { return true; }

// Kerberos has no archive. A peer that asks for that mechanism is refused before any of this.
const void* GSS_C_NT_HOSTBASED_SERVICE = nullptr;
const void* GSS_C_NT_USER_NAME = nullptr;
GRID_NEVER_CALLED(gss_accept_sec_context)
GRID_NEVER_CALLED(gss_acquire_cred)
GRID_NEVER_CALLED(gss_delete_sec_context)
GRID_NEVER_CALLED(gss_display_name)
GRID_NEVER_CALLED(gss_import_name)
GRID_NEVER_CALLED(gss_init_sec_context)
GRID_NEVER_CALLED(gss_release_buffer)
GRID_NEVER_CALLED(gss_release_cred)
GRID_NEVER_CALLED(gss_release_name)
GRID_NEVER_CALLED(gss_unwrap)
GRID_NEVER_CALLED(gss_wrap)
}
