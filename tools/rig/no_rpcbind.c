/*
 * Preloaded into nfs-ganesha. For NFSv3 it insists on registering with rpcbind, and would first
 * unregister any real server on this host. These report success and do neither.
 */
int svc_reg(void);
int rpcb_unset(void);

int svc_reg(void)
{
    return 1;
}

int rpcb_unset(void)
{
    return 1;
}
