# Writes the R files beside it: Rscript write.R
d <- data.frame(id=c("00592","00017","José","A4"), z=factor(c(1,0,1,NA),levels=c(1,0)), a=c(0L,NA,1L,0L), `8a`=c(TRUE,FALSE,NA,TRUE), school=factor(c("b","a","b","a"),levels=c("b","a")), check.names=FALSE)
q <- matrix(c(1L,0L,1L,0L,1L,1L),3,dimnames=list(c("z","a","8a"),c("add","take away")))
m <- cbind(z=c(1L,0L,1L,NA), a=c(0L,NA,1L,0L), `8a`=c(1L,0L,NA,1L))
test <- list(data=d, q=q); bare <- unname(m); named <- m
twice <- data.frame(z=1:0, z=0:1, check.names=FALSE)
class(d) <- c("tbl_df","tbl","data.frame")
typed <- cbind(z=c("B","A","B",NA), a=c("A",NA,"C","D"), `8a`=c("D","A",NA,"D"))
total <- function(x) rowSums(x); compiled <- compiler::cmpfun(total); counts <- table(d$z); tools <- list(total=total, q=q)
save(total,compiled,counts,typed,tools,file="workspace.RData")
saveRDS(d,"tibble.rds"); saveRDS(twice,"twice.rds"); save(test,bare,named,file="several.rda")
